package main

import (
	"errors"
	"os"
	"runtime"
	"runtime/pprof"
)

// profiles names the files to write; an empty name is none.
type profiles struct{ cpu, heap string }

func (p *profiles) start() (stop func() error, err error) {
	if p.cpu == "" {
		return p.writeHeap, nil
	}
	file, err := os.Create(p.cpu)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return errors.Join(file.Close(), p.writeHeap())
	}, nil
}

// writeHeap writes the heap profile, unless that has been done.
func (p *profiles) writeHeap() error {
	if p.heap == "" {
		return nil
	}
	file, err := os.Create(p.heap)
	if err != nil {
		return err
	}
	p.heap = ""
	runtime.GC()
	return errors.Join(pprof.WriteHeapProfile(file), file.Close())
}
