//go:build unix

package faults

import (
	"iter"
	"math/rand/v2"
	"slices"
	"time"
)

// pairsPerDeck is how many steps of a deck have two faults at once.
const pairsPerDeck = 3

// step is a fault, or two at once.
type step []blow

// schedule deals faults. What it deals depends on its seed alone.
type schedule struct {
	rng       *rand.Rand
	faults    []*fault
	namespace namespace
	// harsh makes some faults outlast the long lease, and the time for which a silent waiter
	// keeps its place.
	harsh bool
}

// deck returns each fault alone and a few pairs, shuffled.
func (s *schedule) deck() []step {
	var steps []step
	for _, f := range s.faults {
		steps = append(steps, step{s.blow(f, 1+s.rng.IntN(workers))})
	}
	// A pair has different victims, and no more than one fault of a server or of a process.
	firsts := slices.DeleteFunc(slices.Clone(s.faults), func(f *fault) bool { return f.scope == onServer })
	seconds := slices.DeleteFunc(slices.Clone(s.faults), func(f *fault) bool { return f.scope == onProcess })
	for range pairsPerDeck {
		victims := s.rng.Perm(workers)
		steps = append(steps, step{s.blow(pick(s.rng, firsts), 1+victims[0]), s.blow(pick(s.rng, seconds), 1+victims[1])})
	}
	s.rng.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	return steps
}

// until deals deck after deck, and stops at the deadline.
func (s *schedule) until(deadline time.Time) iter.Seq[step] {
	return func(yield func(step) bool) {
		for {
			for _, next := range s.deck() {
				if time.Now().After(deadline) || !yield(next) {
					return
				}
			}
		}
	}
}

func (s *schedule) blow(f *fault, worker int) blow {
	b := blow{fault: f, worker: worker, key: s.namespace.main(pick(s.rng, objects)), rng: fork(s.rng)}
	if oneIn(s.rng, 5) {
		b.key = s.namespace.latch(latches)
	}
	switch {
	case s.harsh && oneIn(s.rng, 8):
		b.length = between(s.rng, longLease*3/4, longLease*5/4)
	case f == blackHole || f == pausedWorker || oneIn(s.rng, 3):
		b.length = between(s.rng, shortLease*11/10, 2*shortLease)
	default:
		b.length = between(s.rng, shortLease/5, shortLease)
	}
	return b
}

func pick[T any](rng *rand.Rand, from []T) T { return from[rng.IntN(len(from))] }
