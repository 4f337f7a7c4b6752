package engine

// endWatcher is one call of AfterEnd.
type endWatcher struct{ ended func(error) }

// AfterEnd has ended called, without the engine's mutex, when the grant is lost, released or closed,
// or at once if it has been. Unlike Bind's function it is not called for Stop, which ends no grant.
func (g *Grant) AfterEnd(ended func(error)) (stop func()) {
	e := g.engine
	now := e.lock()
	defer e.unlock(now)
	w := &endWatcher{ended}
	if g.watchers == nil {
		g.watchers = map[*endWatcher]struct{}{}
	}
	g.watchers[w] = struct{}{}
	if g.err != nil {
		g.tellWatchers(g.err)
	}
	return func() {
		defer e.unlock(e.lock())
		delete(g.watchers, w)
	}
}

func (g *Grant) tellWatchers(err error) {
	for w := range g.watchers {
		g.engine.first = append(g.engine.first, func() { w.ended(err) })
	}
	g.watchers = nil
}
