// Command hasdocker succeeds if the harness can reach a Docker engine. The docker command cannot
// tell: it also follows contexts and ssh, which dockertest does not.
package main

import (
	"os"

	"github.com/rcoord/rcoord/integration/internal/harness"
)

func main() {
	if !harness.HasDocker() {
		os.Exit(1)
	}
}
