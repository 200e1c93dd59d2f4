//go:build !linux && !darwin

package checksum

import (
	"fmt"
	"os"
	"time"
)

func stampOf(file *os.File) (stamp string, changed time.Time, err error) {
	info, err := file.Stat()
	if err != nil {
		return "", time.Time{}, err
	}
	return fmt.Sprint(info.Size(), info.ModTime().UnixNano()), info.ModTime(), nil
}
