package scripts_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Leases here are so short that setting one often deletes its key, and PTTL is often 0.
func TestNoScriptLeavesAKeyWithoutExpiry(t *testing.T) {
	for name, mix := range mixes {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			for seed := range seeds(5) {
				h := newHistory(w, seed, []int{1, 1, 2, 8, 91, 30000}, mix...)
				for range 150 {
					w.Ticking = h.oneIn(2)
					r := h.next()
					h.last = w.run(r)
					if strings.HasPrefix(h.last.reply, "error") {
						require.Contains(t, h.last.reply, "error INVALID ", "seed %d: %v", seed, r)
					}
					for _, line := range h.last.state {
						require.True(t, !strings.HasSuffix(line, " for ever") || lasts(h.last, line), "seed %d: %v left %s", seed, r, line)
					}
				}
			}
		})
	}
}

func TestLastMillisecondOfALeaseIsItsLast(t *testing.T) {
	w := newWorld(t)
	for _, contest := range contests {
		holder, next := contest[0], contest[1]
		holder.ttl, next.ttl = 500, 1
		requests := []request{
			holder.step("j"), holder.on("renew", "1", "1"), holder.on("renew", "1", "2"), holder.once("extend", 1, "1"), holder.on("release"),
		}
		if holder.kind.family == lock.family { // Only a lock can be transferred.
			requests = append(requests, holder.on("rename", holder.kind.ticket(3, 3, 0).owner(), "1"))
		}
		for _, r := range requests {
			for _, left := range []time.Duration{0, time.Millisecond} {
				w.reset()
				w.run(holder.step("j"))
				w.run(next.step("j"))
				w.wait(500*time.Millisecond - left)
				w.Ticking = true
				require.NotContains(t, w.run(r).reply, "error", r)
				w.wait(3 * time.Millisecond)
				require.Empty(t, w.run(command("PING")).line(key), r)
			}
		}
	}
}

// lasts reports whether a line of the state is about a key that needs no TTL.
func lasts(r result, line string) bool {
	name, contents, _ := strings.Cut(line, " ")
	if name != key {
		return name == "Kdata" || name == stem+"fence"
	}
	meta := r.line(stem + "meta")
	number := strings.Trim(strings.TrimSuffix(contents, " for ever"), "[0123456789]") == ""
	return strings.Contains(contents, "|set-limit|") || number && (strings.Contains(meta, "kind=counter") || strings.Contains(meta, "kind=latch"))
}
