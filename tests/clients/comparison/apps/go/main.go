// The cache-aside application in Go. Its argument names the client, and application.py describes its input and output.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
)

type plan struct {
	Ports []int
	Reads []read
	Rows  map[string][]rowState
	TTLMs int64 `json:"ttl_ms"`
}

type read struct {
	ID       int
	Due      float64
	Instance int
	Key      string
	Inner    string
}

type rowState struct {
	Since    float64
	Version  int64
	LoadTime float64 `json:"load_time"`
	Fails    bool
}

type outcome struct {
	ID      int     `json:"id"`
	Ended   float64 `json:"ended"`
	Version int64   `json:"version"`
	Error   string  `json:"error,omitempty"`
	Loads   []load  `json:"loads"`
}

type load struct {
	Key   string  `json:"key"`
	Began float64 `json:"began"`
	Ended float64 `json:"ended"`
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func say(message any) {
	line, err := json.Marshal(message)
	must(err)
	fmt.Println(string(line))
}

func main() {
	input := json.NewDecoder(os.Stdin)
	for input.More() {
		var shop shop
		must(input.Decode(&shop.plan))
		for _, port := range shop.plan.Ports {
			cache, err := connect(os.Args[1], port)
			must(err)
			shop.caches = append(shop.caches, cache)
		}
		say("ready")
		must(input.Decode(&shop.zero))
		shop.run()
		for _, cache := range shop.caches {
			cache.close()
		}
		say("closed")
	}
}
