//go:build !linux

package delay

import (
	"io"
	"net"
	"time"
)

func lean(conn *net.TCPConn) (io.ReadWriteCloser, error) { return conn, nil }

type alarm struct{}

func newAlarm() (alarm, error) { return alarm{}, nil }

func (alarm) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (alarm) close() {}
