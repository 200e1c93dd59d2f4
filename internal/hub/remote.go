package hub

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	maxRedirects = 10
	// briefTimeout bounds the wait for the hub when the cache can serve in its place.
	briefTimeout = 2 * time.Second
)

var (
	errNoFile      = errors.New("the hub has no such file")
	errUnreachable = errors.New("cannot download")
	etagPattern    = regexp.MustCompile(`^[0-9A-Za-z_-]{1,128}$`)
)

func noFile(file string) error {
	return fmt.Errorf("%s: %w; choose another model or revision", file, errNoFile)
}

// A remoteFile is what the hub says about a file.
type remoteFile struct {
	name, commit string
	etag         string // names the blob: its SHA-256, or for a small file its git hash
	size         int64  // -1 if unknown
}

// ask puts a small question to the hub: once and briefly while the cache has the model, and else with patience.
func (f *fetcher) ask(ctx context.Context, question func(context.Context) error) error {
	within := func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return question(ctx)
	}
	if f.fallback != "" && f.fallback == f.cache.commit {
		return within(min(briefTimeout, f.settings.probeTimeout))
	}
	return f.retry(ctx, func() (bool, error) { return false, within(f.settings.probeTimeout) })
}

// list returns the revision's commit and all its files.
func (f *fetcher) list(ctx context.Context) (commit string, files []string, err error) {
	var answer struct {
		SHA      string
		Siblings []struct{ RFilename string }
	}
	address := fmt.Sprintf("%s/api/models/%s/revision/%s", f.settings.endpoint, f.name.repo, url.PathEscape(f.name.revision))
	err = f.ask(ctx, func(ctx context.Context) error {
		response, err := f.request(ctx, http.MethodGet, address, "the list of files", "")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if err := json.NewDecoder(io.LimitReader(response.Body, maxJSONBytes)).Decode(&answer); err != nil {
			return f.unreachable(ctx, fmt.Errorf("the list of files: %w", err))
		}
		return nil
	})
	if errors.Is(err, errNoFile) {
		err = fmt.Errorf("%s does not list its files; check the name, or name a file as org/name/file.gguf", f.settings.endpoint.Host)
	}
	for _, sibling := range answer.Siblings {
		files = append(files, sibling.RFilename)
	}
	return answer.SHA, files, err
}

func (f *fetcher) probe(ctx context.Context, revision, file string) (remote remoteFile, err error) {
	err = f.ask(ctx, func(ctx context.Context) error {
		remote, err = f.probeOnce(ctx, revision, file)
		return err
	})
	return remote, err
}

func (f *fetcher) probeOnce(ctx context.Context, revision, file string) (remoteFile, error) {
	response, err := f.request(ctx, http.MethodHead, f.address(revision, file), file, "")
	if err != nil {
		return remoteFile{}, err
	}
	defer response.Body.Close()
	header := response.Header
	etag := strings.Trim(strings.TrimPrefix(cmp.Or(header.Get("X-Linked-Etag"), header.Get("ETag")), "W/"), `"`)
	remote := remoteFile{name: file, commit: header.Get("X-Repo-Commit"), etag: etag, size: -1}
	if !etagPattern.MatchString(etag) { // a mirror's own kind, which is no file name
		remote.etag = fmt.Sprintf("unhashed-%x", sha256.Sum256([]byte(remote.commit+revision+file)))
	}
	if size, err := strconv.ParseInt(header.Get("X-Linked-Size"), 10, 64); err == nil {
		remote.size = size
	} else if response.StatusCode == http.StatusOK {
		remote.size = response.ContentLength
	}
	return remote, nil
}

func (f *fetcher) address(revision, file string) string {
	return fmt.Sprintf("%s/%s/resolve/%s/%s", f.settings.endpoint, f.name.repo, url.PathEscape(revision), (&url.URL{Path: file}).EscapedPath())
}

// request asks for a range of a file's bytes, or with "" for all. Any answer but a success or a redirect is an error.
func (f *fetcher) request(ctx context.Context, method, address, file, byteRange string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "specdec")
	request.Header.Set("Accept-Encoding", "identity") // sizes and ranges must be the file's own
	if byteRange != "" {
		request.Header.Set("Range", "bytes="+byteRange)
	}
	f.authorize(request)
	response, err := (&http.Client{CheckRedirect: f.redirect}).Do(request)
	if err != nil {
		return nil, f.unreachable(ctx, err)
	}
	if response.StatusCode < http.StatusBadRequest {
		return response, nil
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusUnauthorized && response.Request.Header.Get("Authorization") != "" {
		// The hub refuses an expired token even for a public model, which needs none.
		f.tokenFault = fmt.Sprintf("%s did not accept %s, which may have expired%s: %s",
			f.settings.endpoint.Host, f.settings.token.source, hubsWords(response), f.settings.token.cure)
		return f.request(ctx, method, address, file, byteRange)
	}
	return nil, f.refusal(response, file)
}

// authorize gives the token to the hub alone. net/http would pass it on to subdomains and other ports.
func (f *fetcher) authorize(request *http.Request) {
	request.Header.Del("Authorization")
	hub := f.settings.endpoint
	if f.settings.token.value != "" && f.tokenFault == "" && request.URL.Scheme == hub.Scheme && request.URL.Host == hub.Host {
		request.Header.Set("Authorization", "Bearer "+f.settings.token.value)
	}
}

// redirect stops a probe at the hub's answer about a large file, since the storage that it
// points to knows neither hash nor commit.
func (f *fetcher) redirect(next *http.Request, earlier []*http.Request) error {
	answer := next.Response.Header
	leavesHub := answer.Get("X-Repo-Commit") != "" && next.URL.Host != f.settings.endpoint.Host
	if next.Method == http.MethodHead && (leavesHub || answer.Get("X-Linked-Size") != "") {
		return http.ErrUseLastResponse
	}
	if len(earlier) >= maxRedirects {
		return errors.New("too many redirects")
	}
	f.authorize(next)
	return nil
}

// unreachable describes a failure of the network, without the address, which may be signed.
func (f *fetcher) unreachable(ctx context.Context, err error) error {
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err
	}
	if ctx.Err() != nil { // our own timeout; ResolveWith reports the caller's
		err = errors.New("timed out")
	}
	err = fmt.Errorf("%w from %s (%w); check the network and HF_ENDPOINT, or give a local path", errUnreachable, f.settings.endpoint.Host, err)
	if lookup, ok := errors.AsType[*net.DNSError](err); ok && lookup.IsNotFound {
		return err
	}
	return transientError{error: err}
}

func (f *fetcher) refusal(response *http.Response, file string) error {
	host, status := f.settings.endpoint.Host, response.StatusCode
	code := response.Header.Get("X-Error-Code")
	var tokenFault string
	if f.tokenFault != "" {
		tokenFault = "; " + f.tokenFault
	}
	switch {
	case code == "GatedRepo":
		return fmt.Errorf("it is gated; accept its terms at %s/%s and set HF_TOKEN to a token of that account%s",
			f.settings.endpoint.Redacted(), f.name.repo, tokenFault)
	case code == "RevisionNotFound":
		return fmt.Errorf("it has no revision %q; give a branch, a tag or a commit after the @", f.name.revision)
	case code == "RepoNotFound", status == http.StatusUnauthorized:
		return fmt.Errorf("it is not a local path, and %s shows no such model; check the name, or set a valid HF_TOKEN if it is private%s",
			host, tokenFault)
	case status == http.StatusNotFound:
		return noFile(file)
	case status == http.StatusRequestedRangeNotSatisfiable:
		return errBadResume
	case status == http.StatusTooManyRequests, status == http.StatusRequestTimeout, status >= http.StatusInternalServerError:
		return busy(response, fmt.Errorf("%s answered HTTP %d for %s%s; try again later", host, status, file, hubsWords(response)))
	}
	return deniedError{fmt.Errorf("it is not a local path, and %s refused %s with HTTP %d%s; check the name, and that HF_TOKEN may read it",
		host, file, status, hubsWords(response)), status}
}

// A deniedError is a refusal for which the hub gave no cause that we know.
type deniedError struct {
	error
	status int
}

// hubsWords quotes the hub's own reason, if it gave one.
func hubsWords(response *http.Response) string {
	if words := response.Header.Get("X-Error-Message"); words != "" {
		return fmt.Sprintf(" (%.200q)", words)
	}
	return ""
}
