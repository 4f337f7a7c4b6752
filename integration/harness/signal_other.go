//go:build !unix

package harness

import "errors"

func pause(process) error { return errors.ErrUnsupported }

func resume(process) error { return errors.ErrUnsupported }
