package child

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

var otherSignals []os.Signal

// Guard does nothing: Windows ends a job when its last handle closes.
func Guard() {}

// Inherit does nothing: Windows has no ignored signals to pass on.
func Inherit() {}

// Shell returns the arguments that run a command line in the command interpreter.
func Shell(line string) []string {
	return []string{cmp.Or(os.Getenv("COMSPEC"), "cmd.exe"), "/C", line}
}

func lookPath(name string) (string, error) { return exec.LookPath(name) }

// Foreground is always true: a console has no background jobs.
func Foreground() bool { return true }

// Interrupt does nothing: the console sends Ctrl-C to every process that is attached to it.
func Interrupt(bool) {}

// Run runs the command until it ends, or ends it when the hold does. Windows has no signal that
// asks a process to end, so KillAfter does not apply.
func (c Command) Run(hold Hold, _ Signals) (Outcome, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return Outcome{}, fmt.Errorf("creating a job object: %w", err)
	}
	defer windows.CloseHandle(job) //nolint:errcheck // Nothing is left to do about it.
	if err := limit(job, windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE); err != nil {
		return Outcome{}, fmt.Errorf("setting up a job object: %w", err)
	}
	cmd := exec.Command(c.Argv[0], c.Argv[1:]...) //nolint:gosec,noctx // The user's command, which Run ends with its whole job.
	cmd.Env = c.Env
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	// It starts suspended, so that it starts nothing before it is in the job.
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED}
	if err := cmd.Start(); err != nil {
		return Outcome{}, StartError{err}
	}
	if err := enrol(job, uint32(cmd.Process.Pid)); err != nil { //nolint:gosec // A process id.
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return Outcome{}, fmt.Errorf("putting the command in a job object: %w", err)
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case <-ended:
		if hold.Err() == nil {
			_ = limit(job, 0) // It may have left processes running on purpose.
		}
	case <-hold.Done():
		_ = windows.TerminateJobObject(job, 1)
		<-ended
	}
	return Outcome{Status: cmd.ProcessState.ExitCode()}, nil
}

func limit(job windows.Handle, flags uint32) error {
	var info windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	info.BasicLimitInformation.LimitFlags = flags
	_, err := windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info))) //nolint:gosec // The call's own signature.
	return err
}

// enrol puts a suspended process in the job and lets it run.
func enrol(job windows.Handle, pid uint32) error {
	process, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE, false, pid)
	if err != nil {
		return err
	}
	defer windows.CloseHandle(process) //nolint:errcheck // As above.
	if err := windows.AssignProcessToJobObject(job, process); err != nil {
		return err
	}
	// Package os does not keep the handle of the process's only thread.
	threads, err := windows.CreateToolhelp32Snapshot(windows.TH32CS_SNAPTHREAD, 0)
	if err != nil {
		return err
	}
	defer windows.CloseHandle(threads) //nolint:errcheck // As above.
	entry := windows.ThreadEntry32{Size: uint32(unsafe.Sizeof(windows.ThreadEntry32{}))}
	err = windows.Thread32First(threads, &entry)
	for err == nil && entry.OwnerProcessID != pid {
		err = windows.Thread32Next(threads, &entry)
	}
	if err != nil {
		return err
	}
	thread, err := windows.OpenThread(windows.THREAD_SUSPEND_RESUME, false, entry.ThreadID)
	if err != nil {
		return err
	}
	defer windows.CloseHandle(thread) //nolint:errcheck // As above.
	_, err = windows.ResumeThread(thread)
	return err
}
