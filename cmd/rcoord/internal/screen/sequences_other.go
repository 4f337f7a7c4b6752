//go:build !windows

package screen

import "os"

func enableSequences(*os.File) bool { return true }
