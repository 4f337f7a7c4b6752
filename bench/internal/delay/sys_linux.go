package delay

import (
	"io"
	"net"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rawFile reads and writes a non-blocking descriptor without telling the scheduler. Each ordinary
// system call of an otherwise idle process wakes the runtime's monitor thread, which costs more
// than the forwarding does.
type rawFile struct {
	io.Closer
	raw syscall.RawConn
}

func lean(conn *net.TCPConn) (io.ReadWriteCloser, error) {
	raw, err := conn.SyscallConn()
	return rawFile{conn, raw}, err
}

// call makes one read or write, once the descriptor is ready for it.
func call(whenReady func(func(uintptr) bool) error, trap uintptr, p []byte) (int, error) {
	var n uintptr
	var errno syscall.Errno
	err := whenReady(func(fd uintptr) bool {
		n, _, errno = unix.RawSyscall(trap, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p))) //nolint:gosec // The system call's buffer.
		return errno != unix.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.EOF
	}
	return int(n), nil
}

func (f rawFile) Read(p []byte) (int, error) { return call(f.raw.Read, unix.SYS_READ, p) }

func (f rawFile) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = call(f.raw.Write, unix.SYS_WRITE, p[written:])
		written += n
	}
	return written, err
}

// alarm sleeps on a timerfd. An idle Go process on Linux rounds time.Sleep up to whole
// milliseconds, which would turn a delay of one into as much as two.
type alarm struct {
	fd   uintptr
	file rawFile
}

func newAlarm() (alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return alarm{}, os.NewSyscallError("timerfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "timerfd")
	raw, err := file.SyscallConn()
	return alarm{uintptr(fd), rawFile{file, raw}}, err
}

func (a alarm) sleep(d time.Duration) error {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}
	if _, _, errno := unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, a.fd, 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0); errno != 0 { //nolint:gosec // The same.
		return os.NewSyscallError("timerfd_settime", errno)
	}
	var expirations [8]byte
	_, err := a.file.Read(expirations[:])
	return err
}

func (a alarm) close() { _ = a.file.Close() }
