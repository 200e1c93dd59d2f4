//go:build linux || darwin

package checksum

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// stampOf has the time of the inode's last change, which no program can set back as it can the modification time.
func stampOf(file *os.File) (stamp string, changed time.Time, err error) {
	var s unix.Stat_t
	err = unix.Fstat(int(file.Fd()), &s)
	return fmt.Sprint(s.Size, s.Ino, s.Mtim.Nano(), s.Ctim.Nano()), time.Unix(s.Ctim.Unix()), err
}
