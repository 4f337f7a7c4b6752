package engine

// endWatcher is one call of AfterEnd.
type endWatcher struct{ onEnd func(error) }

// AfterEnd has onEnd called, without the engine's mutex, when the grant is lost, released or closed,
// or at once if it has been. Unlike Bind's function it is not called for Stop, which ends no grant.
func (g *Grant) AfterEnd(onEnd func(error)) (stop func()) {
	e := g.engine
	now := e.lock()
	defer e.unlock(now)
	w := &endWatcher{onEnd}
	if g.endWatchers == nil {
		g.endWatchers = map[*endWatcher]struct{}{}
	}
	g.endWatchers[w] = struct{}{}
	if g.ended() {
		g.tellEndWatchers(g.err)
	}
	return func() {
		now := e.lock()
		defer e.unlock(now)
		delete(g.endWatchers, w)
	}
}

func (g *Grant) tellEndWatchers(err error) {
	for w := range g.endWatchers {
		g.engine.callHolder(func() { w.onEnd(err) })
	}
	g.endWatchers = nil
}
