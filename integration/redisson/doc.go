// Package redisson tests rcoord beside real Java Redisson, through the program in driver.
//
//	go test -tags interop ./integration/redisson
//
// The tests need Java 17 or later, Maven and Redis 7 or later. They build the driver themselves,
// in a temporary directory, for each Redisson version.
package redisson
