package hub

import (
	"context"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const (
	lockPoll   = 50 * time.Millisecond
	chunkBytes = 256 << 10
)

var (
	errBadResume = errors.New("the hub cannot resume the download; try again")
	errCorrupt   = errors.New("the download does not match its hash or size; try again, and check any proxy or HF_ENDPOINT")
)

// download puts a file in the snapshot. It takes the same lock as huggingface_hub, so of several
// processes one fetches the file and the others wait for it.
func (f *fetcher) download(ctx context.Context, remote remoteFile) error {
	if f.cache.has(remote.name) {
		return nil
	}
	blob := filepath.Join(f.cache.dir, "blobs", remote.etag)
	for _, folder := range []string{f.cache.lockDir, filepath.Dir(blob), filepath.Dir(f.cache.path(remote.name))} {
		if err := os.MkdirAll(folder, folderMode); err != nil {
			return unwritable(err)
		}
	}
	partial := blob + ".incomplete"
	lock := flock.New(filepath.Join(f.cache.lockDir, remote.etag+".lock"), flock.SetPermissions(fileMode))
	defer lock.Close()
	if _, err := lock.TryLockContext(ctx, lockPoll); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil { // some network file systems have no locks: work apart from the others
		partial = blob + "." + rand.Text() + ".incomplete"
		defer os.Remove(partial)
	}
	if !isFile(blob) && !f.cache.has(remote.name) {
		if err := f.complete(ctx, remote, partial); err != nil {
			return fmt.Errorf("%s: %w", remote.name, err)
		}
		if err := os.Rename(partial, blob); err != nil {
			return unwritable(err)
		}
	}
	return unwritable(f.cache.link(blob, remote.name))
}

// complete finishes and checks a partial file. If what was there proves bad, it starts over once.
func (f *fetcher) complete(ctx context.Context, remote remoteFile, partial string) error {
	file, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return unwritable(err)
	}
	defer file.Close()
	t := transfer{fetcher: f, remote: remote, file: file}
	if t.done, err = file.Seek(0, io.SeekEnd); err != nil {
		return unwritable(err)
	}
	for range 2 {
		if err = t.run(ctx); !errors.Is(err, errCorrupt) && !errors.Is(err, errBadResume) {
			break
		}
		if err := t.restart(); err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	return unwritable(file.Sync())
}

// A transfer appends a remote file to a partial one.
type transfer struct {
	*fetcher
	remote remoteFile
	file   *os.File
	done   int64
}

func (t *transfer) run(ctx context.Context) error {
	err := t.retry(ctx, func() (advanced bool, err error) {
		before := t.done
		if t.remote.size < 0 {
			err = t.receive(ctx)
		}
		for err == nil && t.done < t.remote.size {
			err = t.receive(ctx)
		}
		return t.done > before, err
	})
	if denied, ok := errors.AsType[deniedError](err); ok && t.isHuge() {
		return fmt.Errorf("it has %.0f GB, and the hub's storage refused to send it (HTTP %d); fetch it into the same cache with: hf download %s %s --revision %s",
			float64(t.remote.size)/1e9, denied.status, t.name.repo, t.remote.name, t.name.revision)
	}
	if err != nil {
		return err
	}
	return t.verify(ctx)
}

func (t *transfer) restart() error {
	t.done = 0
	return unwritable(t.file.Truncate(0))
}

func (t *transfer) isHuge() bool { return t.remote.size > t.settings.largestWhole }

// nextRange returns the bytes to ask for, and where they end.
func (t *transfer) nextRange() (byteRange string, end int64) {
	switch {
	case t.isHuge():
		end = min(t.done+t.settings.rangeBytes, t.remote.size)
		return fmt.Sprintf("%d-%d", t.done, end-1), end
	case t.done > 0:
		return fmt.Sprintf("%d-", t.done), t.remote.size
	}
	return "", t.remote.size
}

// receive makes one request for more of the file, and gives up when it stalls.
func (t *transfer) receive(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog := time.AfterFunc(t.settings.stallTimeout, cancel)
	defer watchdog.Stop()
	byteRange, end := t.nextRange()
	response, err := t.request(ctx, http.MethodGet, t.address(t.cache.commit, t.remote.name), t.remote.name, byteRange)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusPartialContent {
		end, err = t.remote.size, t.restart()
	} else if !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", t.done)) {
		err = errBadResume
	}
	for chunk := make([]byte, chunkBytes); err == nil; {
		watchdog.Reset(t.settings.stallTimeout)
		count, readErr := response.Body.Read(chunk)
		watchdog.Stop()
		switch err = t.write(chunk[:count]); {
		case err != nil || readErr == nil:
		case readErr == io.EOF && t.done >= end:
			return nil
		default:
			err = t.unreachable(ctx, readErr)
		}
	}
	return err
}

func (t *transfer) write(chunk []byte) error {
	if len(chunk) == 0 {
		return nil
	}
	if t.remote.size >= 0 && t.done+int64(len(chunk)) > t.remote.size {
		return errCorrupt
	}
	if _, err := t.file.WriteAt(chunk, t.done); err != nil {
		return unwritable(err)
	}
	t.done += int64(len(chunk))
	t.Progress(t.remote.name, t.done, max(t.remote.size, 0))
	return nil
}

// verify checks what is on disk against the size, and against the etag if that is a hash.
func (t *transfer) verify(ctx context.Context) error {
	if t.remote.size >= 0 && t.done != t.remote.size {
		return errCorrupt
	}
	var sum hash.Hash
	want, err := hex.DecodeString(t.remote.etag)
	switch {
	case err == nil && len(want) == sha256.Size:
		sum = sha256.New()
	case err == nil && len(want) == sha1.Size:
		sum = sha1.New()
		fmt.Fprintf(sum, "blob %d\x00", t.done)
	default:
		return nil
	}
	const stride = 64 * chunkBytes // between looks at ctx
	for at := int64(0); at < t.done; at += stride {
		if _, err := io.Copy(sum, io.NewSectionReader(t.file, at, stride)); err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
	}
	if string(sum.Sum(nil)) != string(want) {
		return errCorrupt
	}
	return nil
}
