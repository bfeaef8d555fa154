package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
)

// A cache is one of the Go clients at its defaults.
type cache interface {
	get(key string) (version int64, found bool, err error)
	set(key string, version int64, ttl time.Duration) error
	close()
}

func connect(name string, port int) (cache, error) {
	address := fmt.Sprintf("127.0.0.1:%d", port)
	switch name {
	case "go-redis":
		client := redis.NewClient(&redis.Options{Addr: address})
		return goRedisCache{client}, client.Ping(context.Background()).Err()
	case "rueidis":
		client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{address}})
		return rueidisCache{client}, err
	}
	return nil, fmt.Errorf("no client is named %s", name)
}

type goRedisCache struct{ client *redis.Client }

func (c goRedisCache) get(key string) (int64, bool, error) {
	version, err := c.client.Get(context.Background(), key).Int64()
	if errors.Is(err, redis.Nil) {
		return 0, false, nil
	}
	return version, err == nil, err
}

func (c goRedisCache) set(key string, version int64, ttl time.Duration) error {
	return c.client.Set(context.Background(), key, version, ttl).Err()
}

func (c goRedisCache) close() { c.client.Close() }

type rueidisCache struct{ client rueidis.Client }

func (c rueidisCache) get(key string) (int64, bool, error) {
	version, err := c.client.Do(context.Background(), c.client.B().Get().Key(key).Build()).AsInt64()
	if rueidis.IsRedisNil(err) {
		return 0, false, nil
	}
	return version, err == nil, err
}

func (c rueidisCache) set(key string, version int64, ttl time.Duration) error {
	command := c.client.B().Set().Key(key).Value(fmt.Sprint(version)).Px(ttl).Build()
	return c.client.Do(context.Background(), command).Error()
}

func (c rueidisCache) close() { c.client.Close() }
