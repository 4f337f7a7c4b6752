// Package delay is a TCP proxy that adds a fixed time to every round trip.
//
// It holds back only what goes to the server. Every chain of cause and effect between clients goes
// up once for each time it comes down, so clients cannot tell this from half the delay each way,
// and it takes half the wake-ups.
package delay

import (
	"bytes"
	"errors"
	"io"
	"net"
	"time"
)

const bufferSize = 32 << 10

// parcel is data on its way to the server; without data, it is the end of the connection.
type parcel struct {
	due  time.Time
	to   io.WriteCloser
	data []byte
}

// Serve forwards ln's connections to target until ln is closed.
func Serve(ln *net.TCPListener, target *net.TCPAddr, delay time.Duration) error {
	alarm, err := newAlarm()
	if err != nil {
		return err
	}
	defer alarm.close()

	// The delay is constant, so one queue for all connections is in order of due time.
	queue := make(chan parcel, 1<<16)
	done := make(chan struct{})
	defer close(done)
	failed := make(chan error, 2)
	go func() { failed <- deliver(queue, alarm, done) }()
	go func() {
		for {
			client, err := ln.AcceptTCP()
			if err != nil {
				failed <- err
				return
			}
			go forward(client, target, delay, queue)
		}
	}()
	return <-failed
}

func deliver(queue <-chan parcel, alarm alarm, done <-chan struct{}) error {
	for {
		select {
		case <-done:
			return nil
		case p := <-queue:
			if wait := time.Until(p.due); wait > 0 {
				if err := alarm.sleep(wait); err != nil {
					return err
				}
			}
			if p.data == nil {
				_ = p.to.Close()
			} else if _, err := p.to.Write(p.data); err != nil {
				_ = p.to.Close()
			}
		}
	}
}

func forward(accepted *net.TCPConn, target *net.TCPAddr, delay time.Duration, queue chan<- parcel) {
	dialled, err := net.DialTCP("tcp", nil, target)
	if err != nil {
		_ = accepted.Close()
		return
	}
	client, clientErr := lean(accepted)
	server, serverErr := lean(dialled)
	if errors.Join(clientErr, serverErr) != nil {
		_, _ = accepted.Close(), dialled.Close()
		return
	}
	go func() {
		// Not io.Copy: its splice takes two descriptors and more system calls for small messages.
		pump(server, func(data []byte) { _, _ = client.Write(data) })
		_ = client.Close()
	}()
	pump(client, func(data []byte) {
		queue <- parcel{time.Now().Add(delay), server, bytes.Clone(data)}
	})
	queue <- parcel{due: time.Now().Add(delay), to: server}
}

func pump(from io.Reader, emit func([]byte)) {
	buf := make([]byte, bufferSize)
	for {
		n, err := from.Read(buf)
		if n > 0 {
			emit(buf[:n])
		}
		if err != nil {
			return
		}
	}
}
