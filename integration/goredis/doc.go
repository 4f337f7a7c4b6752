// Package goredis tests rcoordgoredis on real servers. It is a module of its own, so that go-redis
// stays out of the library's go.mod, and what the harness imports out of rcoordgoredis's.
package goredis
