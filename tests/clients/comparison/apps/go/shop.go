package main

import (
	"errors"
	"sync"
	"time"
)

const noRow = 0

var errDatabase = errors.New("database")

// A shop makes the reads of one plan.
type shop struct {
	plan   plan
	caches []cache
	zero   float64
}

func (s shop) now() float64 {
	return float64(time.Now().UnixMicro())/1e6 - s.zero
}

func sleep(seconds float64) {
	time.Sleep(time.Duration(seconds * float64(time.Second)))
}

func (s shop) run() {
	var requests sync.WaitGroup
	for _, read := range s.plan.Reads {
		sleep(read.Due - s.now())
		requests.Go(func() { say(s.serve(read)) })
	}
	requests.Wait()
}

func (s shop) serve(read read) outcome {
	result := outcome{ID: read.ID, Loads: []load{}}
	version, err := s.fetch(s.caches[read.Instance], read.Key, read.Inner, &result.Loads)
	if err != nil {
		result.Error = err.Error()
	}
	result.Version = version
	result.Ended = s.now()
	return result
}

func (s shop) fetch(cache cache, key, inner string, loads *[]load) (int64, error) {
	if version, found, err := cache.get(key); found || err != nil {
		return version, err
	}
	if inner != "" {
		if _, err := s.fetch(cache, inner, "", loads); err != nil {
			return noRow, err
		}
	}
	version, err := s.load(key, loads)
	if err != nil || version == noRow {
		return noRow, err
	}
	return version, cache.set(key, version, time.Duration(s.plan.TTLMs)*time.Millisecond)
}

func (s shop) load(key string, loads *[]load) (int64, error) {
	began := s.now()
	row := s.plan.Rows[key][0]
	for _, state := range s.plan.Rows[key] {
		if state.Since <= began {
			row = state
		}
	}
	sleep(row.LoadTime)
	*loads = append(*loads, load{Key: key, Began: began, Ended: s.now()})
	if row.Fails {
		return noRow, errDatabase
	}
	return row.Version, nil
}
