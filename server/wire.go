package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// withFields is the endpoint for a JSON object.
func (s *Server) withFields(answer func(*exchange, fields) error) endpoint {
	return func(x *exchange) error {
		body, err := readBody(x.ResponseWriter, x.request, s.options.MaxBodyBytes)
		if err != nil {
			return err
		}
		f, err := readFields(body)
		if err != nil {
			return err
		}
		return answer(x, f)
	}
}

func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	if r.ContentLength <= limit {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
		if err == nil {
			return body, nil
		}
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); !tooLarge {
			return nil, failure(http.StatusBadRequest, "incomplete_body", "the body did not arrive whole; send it again")
		}
	}
	return nil, failure(http.StatusRequestEntityTooLarge, "body_too_large", "the body is over this server's limit of %d bytes", limit)
}

// discardBody follows a refusal. Many clients read nothing until they have sent everything, and would
// otherwise see a broken connection in its place.
func discardBody(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Expect") == "" {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(lingerTimeout))
		_, _ = io.Copy(io.Discard, r.Body) // however it ends, the answer has been sent
	}
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	body := encode(value)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_ = write(w, body) // a client that has left cannot be told
}

// encode returns one line of JSON. It is given only plain data and finite numbers, so it cannot fail.
func encode(value any) []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return line.Bytes()
}

// write gives up on a client that stops reading. Not every ResponseWriter has deadlines.
func write(w http.ResponseWriter, data []byte) error {
	control := http.NewResponseController(w)
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	for part := range slices.Chunk(data, 64<<10) {
		_ = control.SetWriteDeadline(time.Now().Add(stallTimeout))
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	if err := control.Flush(); !errors.Is(err, http.ErrNotSupported) {
		return err
	}
	return nil
}

// A record is a JSON object.
type record = map[string]any

// An event is a server-sent event. Its data is sent as JSON, unless it is a rawEvent.
type event struct {
	name string
	data any
}

type rawEvent string

// typedEvent is an event whose data repeats its name, as those of Responses and Messages do.
func typedEvent(name string, data record) event {
	data["type"] = name
	return event{name, data}
}

// An eventStream sends events. Its headers wait for the first, so an early error keeps its status.
type eventStream struct {
	w     http.ResponseWriter
	begun bool
}

func (s *eventStream) send(events []event) error {
	if len(events) == 0 {
		return nil
	}
	if !s.begun {
		s.begun = true
		s.w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		s.w.Header().Set("Cache-Control", "no-cache")
		s.w.Header().Set("X-Accel-Buffering", "no")
	}
	var text []byte
	for _, e := range events {
		if e.name != "" {
			text = fmt.Appendf(text, "event: %s\n", e.name)
		}
		if raw, isRaw := e.data.(rawEvent); isRaw {
			text = fmt.Appendf(text, "data: %s\n\n", raw)
		} else {
			text = fmt.Appendf(text, "data: %s\n", encode(e.data))
		}
	}
	return write(s.w, text)
}
