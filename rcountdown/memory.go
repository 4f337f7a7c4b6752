package rcountdown

import (
	"sync"

	"github.com/rcoord/rcoord/internal/store"
)

// memory is the latest round that a Latch knows of. To Redis, a latch that it has lost looks like
// one that was never set, which is open. Only a handle that saw the count can tell them apart.
type memory struct {
	// sharedWithJava means that a count whose key has gone is taken to have reached zero.
	sharedWithJava bool

	mu    sync.Mutex
	round store.Round
}

// recall returns the latest round that is known. Its Number is 0 if there is none.
func (m *memory) recall() store.Round {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.round
}

// note records a round, unless something later is known. Replies can arrive in any order.
func (m *memory) note(round store.Round) {
	m.mu.Lock()
	defer m.mu.Unlock()
	laterRound := round.Number > m.round.Number
	asCertain := round.Number == m.round.Number && certainty(round) >= certainty(m.round)
	if laterRound || asCertain {
		m.round = round
	}
}

// certainty orders what can be known of one round. A recorded outcome is the most certain.
func certainty(round store.Round) int {
	switch round.Outcome {
	case store.RoundRunning:
		return 0
	case store.RoundVanished:
		return 1
	case store.RoundLost:
		return 2
	}
	return 3
}

// reconcile takes in Redis's report on the latest round, and returns what is true of the latch.
// known is what recall returned before the request was sent, so the report cannot be older.
func (m *memory) reconcile(known, reported store.Round) store.Round {
	switch {
	case reported.Running() && reported.Number <= known.Number:
		// Redis has gone back to an earlier state, or its clock has. Its count is the one that matters now.
		m.replace(known, reported)
		return reported
	case reported.Latest < known.Number:
		// Redis no longer has any record of the round that we know.
		if known.Running() {
			known.Outcome = store.RoundLost
		}
		return known
	case reported.Number == 0:
		// The latch is unset, so its latest round, if it has had one, was deleted.
		m.note(store.Round{Number: reported.Latest, Outcome: store.RoundDeleted})
		return reported
	case reported.Number == known.Number && certainty(known) > certainty(reported):
		return known
	case reported.Outcome == store.RoundVanished && !m.sharedWithJava:
		reported.Outcome = store.RoundLost // The key was evicted or removed.
	}
	m.note(reported)
	return reported
}

// replace records a round in place of known, unless something else has been noted since.
func (m *memory) replace(known, round store.Round) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.round == known {
		m.round = round
	}
}

// forget drops what is known, unless something else has been noted since.
func (m *memory) forget(known store.Round) { m.replace(known, store.Round{}) }
