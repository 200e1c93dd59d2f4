// Package checksum hashes every byte of a model's files, once for each version of a file.
package checksum

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/specdec/specdec/internal/journal"
)

// settling is how old a change must be before a further one is sure to get another time.
const settling = 2 * time.Second

// An entry is what the user's cache folder remembers of a file.
type entry struct {
	Version int `json:"version"`
	// Stamp is what the file system said of the file when it had that hash.
	Stamp  string `json:"stamp"`
	SHA256 string `json:"sha256"`
}

// Of identifies the contents of some files, whatever their names and order. It is empty for none.
func Of(ctx context.Context, paths []string) (string, error) {
	if len(paths) == 0 {
		return "", nil
	}
	hashes := make([]string, len(paths))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, path := range paths {
		group.Go(func() (err error) {
			hashes[i], err = ofFile(ctx, path, time.Now())
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return "", fmt.Errorf("hashing the weights: %w", err)
	}
	slices.Sort(hashes)
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, hashes))), nil
}

func ofFile(ctx context.Context, path string, now time.Time) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	stamp, changed, err := stampOf(file)
	if err != nil {
		return "", err
	}
	var known entry
	cache, noCache := os.UserCacheDir()
	cache = filepath.Join(cache, "specdec", "checksums", fmt.Sprintf("%x.json", sha256.Sum256([]byte(path))))
	if noCache == nil && journal.ReadJSON(cache, 1, &known) == nil && known.Stamp == stamp {
		return known.SHA256, nil
	}
	hash := sha256.New()
	for err == nil {
		if err = ctx.Err(); err == nil {
			_, err = io.CopyN(hash, file, 64<<20)
		}
	}
	if !errors.Is(err, io.EOF) {
		return "", err
	}
	known = entry{1, stamp, hex.EncodeToString(hash.Sum(nil))}
	if noCache == nil && now.Sub(changed) > settling && os.MkdirAll(filepath.Dir(cache), 0o777) == nil {
		_ = journal.WriteJSON(cache, known) // Without it, the next run only takes longer.
	}
	return known.SHA256, nil
}
