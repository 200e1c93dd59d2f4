package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// A console is the command's three streams. Results go to stdout, and all else to stderr.
type console struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	notes          *slog.Logger // if set, it gets the notes in place of stderr
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// inert keeps a text from steering a terminal.
func inert(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

func (c *console) note(message string) { c.tell(slog.LevelInfo, message) }
func (c *console) warn(message string) { c.tell(slog.LevelWarn, message) }

func (c *console) tell(level slog.Level, message string) {
	if c.notes != nil {
		c.notes.Log(context.Background(), level, message)
		return
	}
	fmt.Fprintln(c.stderr, "specdec:", inert(message))
}

func (c *console) printJSON(value any) error {
	encoder := json.NewEncoder(c.stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// downloads shows a bar for each large file on a terminal, and a line for it in a log.
func (c *console) downloads() func(file string, done, total int64) {
	const large = 4 << 20
	var mu sync.Mutex
	bars := map[string]*progressbar.ProgressBar{}
	return func(file string, done, total int64) {
		mu.Lock()
		defer mu.Unlock()
		if total < large {
			return
		}
		if bars[file] == nil {
			if !isTerminal(c.stderr) {
				c.note(fmt.Sprintf("downloading %s (%d MB)", file, total/1e6))
			}
			bars[file] = progressbar.NewOptions64(total,
				progressbar.OptionSetDescription("downloading "+inert(file)), progressbar.OptionShowBytes(true),
				progressbar.OptionSetWriter(c.stderr), progressbar.OptionSetVisibility(isTerminal(c.stderr)),
				progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
		}
		_ = bars[file].Set64(done) // a bar that cannot be drawn is no reason to stop
	}
}
