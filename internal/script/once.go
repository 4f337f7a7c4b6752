package script

import (
	"context"
	"slices"
	"strconv"

	"github.com/rcoord/rcoord/internal/errs"
)

// Once runs a script that is not idempotent by nature, and that wraps itself in once.lua.
// If it fails after it may have run, the error matches ErrUnknownOutcome.
//
// The request travels in a lane, which carries one request at a time, each with a higher
// number than the last. Redis keeps only a lane's latest number and reply, so its memory
// grows with the client's concurrency and not with its traffic. The lane's key, made from
// stem, is appended to the keys; the number is put before the arguments.
func (r *Runner) Once(ctx context.Context, stem string, c Call) (Reply, error) {
	r.mu.Lock()
	var lane string
	if last := len(r.idle) - 1; last >= 0 {
		lane, r.idle = r.idle[last], r.idle[:last]
	} else {
		r.lanes++
		lane = r.id + "/" + strconv.Itoa(r.lanes)
	}
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		r.idle = append(r.idle, lane)
		r.mu.Unlock()
	}()
	return r.InLane(ctx, stem, lane, c)
}

// InLane is Once in a lane that the caller keeps to one request at a time. A request that
// arrives after a later one of its lane has no effect.
func (r *Runner) InLane(ctx context.Context, stem, lane string, c Call) (Reply, error) {
	r.mu.Lock()
	r.sequence++
	number := strconv.FormatUint(r.sequence, 10)
	r.mu.Unlock()
	c.Keys = append(slices.Clip(c.Keys), stem+"request:"+lane)
	c.Args = append([]string{number}, c.Args...)
	c.persistent = true
	reply, err := r.Run(ctx, c)
	if err != nil && reply.Doubtful {
		err = errs.Both(errs.ErrUnknownOutcome, err)
	}
	return reply, err
}
