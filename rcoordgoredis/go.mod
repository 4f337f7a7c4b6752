module github.com/rcoord/rcoord/rcoordgoredis

go 1.26.0

replace github.com/rcoord/rcoord => ../

require (
	github.com/alicebob/miniredis/v2 v2.40.0
	github.com/rcoord/rcoord v0.0.0-20261226093334-475493c3c52e // fetchable, and below every later commit: get both modules together
	github.com/redis/go-redis/v9 v9.11.0
	github.com/redis/rueidis v1.0.80
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/dgryski/go-rendezvous v0.0.0-20200823014737-9f7001d12a5f // indirect
	github.com/google/uuid v1.3.0 // indirect
	github.com/yuin/gopher-lua v1.1.1 // indirect
	golang.org/x/sys v0.50.0 // indirect
)
