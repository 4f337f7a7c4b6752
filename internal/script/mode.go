package script

import (
	"context"
	"time"

	"github.com/rcoord/rcoord/internal/task"
)

// Mode tells scripts and subscribers how messages travel.
type Mode uint32

// The modes.
const (
	Single    Mode = 'p' // one primary: PUBLISH
	Broadcast Mode = 'b' // a Cluster without sharded pub/sub: PUBLISH, which reaches every node
	Sharded   Mode = 's' // a Cluster with it: SPUBLISH
)

func (m Mode) String() string {
	switch m {
	case Sharded:
		return "s"
	case Broadcast:
		return "b"
	default:
		return "p"
	}
}

// Mode returns how messages travel. On a Cluster the first call asks the primary of key, so that
// it depends on no other node.
func (r *Runner) Mode(ctx context.Context, key string) (Mode, error) {
	if mode := r.mode.Load(); mode != 0 {
		return Mode(mode), nil
	}
	for began, tries := time.Now(), 1; ; tries++ {
		mode, err := r.probe(ctx, key)
		if !Passing(err) || tries == redials || time.Since(began) > Patience || !task.Sleep(ctx, Pause(tries)) {
			return mode, Explain(err)
		}
	}
}

func (r *Runner) probe(ctx context.Context, key string) (Mode, error) {
	if mode := r.mode.Load(); mode != 0 {
		return Mode(mode), nil
	}
	ctx, cancel := context.WithTimeout(ctx, Attempt)
	defer cancel()
	mode := Sharded
	if err := r.rdb.Do(ctx, r.rdb.B().Arbitrary("PUBSUB", "SHARDNUMSUB").Build().SetSlot(key)).Error(); err != nil {
		if classify(err) != refused {
			return 0, err
		}
		mode = Broadcast
	}
	r.mode.Store(uint32(mode))
	return mode, nil
}
