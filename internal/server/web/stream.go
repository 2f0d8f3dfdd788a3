package web

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/server/web/ui"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	eventStream = "text/event-stream"
	// pollInterval is how often a stream looks for changes, and so the most often that it renders.
	pollInterval = 300 * time.Millisecond
	// heartbeat keeps ages current, and tells the browser that silence is not a dead connection.
	heartbeat    = 10 * time.Second
	writeTimeout = 30 * time.Second
	// restFactor holds a stream to a tenth of a core, however costly its page.
	restFactor = 9
	maxRest    = 5 * time.Second
)

var unchanged = []byte("null")

// stream is what a page remembers between its updates.
type stream struct {
	backups     *client.Backups
	backupsRead time.Time
}

// follow sends a page's body at once, and again whenever it differs. Each body is whole, so a
// browser that reconnects has missed nothing.
func (s *site) follow(w http.ResponseWriter, r *http.Request, p page) {
	ctx, cancel := context.WithCancel(ui.WithFormID(r.Context()))
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	r = r.WithContext(ctx)
	w.Header().Set("Content-Type", eventStream)
	w.Header().Set("X-Accel-Buffering", "no")
	var sent []byte
	for memory := new(stream); ; {
		v, answer := s.run(r, p, memory)
		if !answer.live && answer.status == 0 {
			return
		}
		body, err := ui.HTML(ctx, answer.body)
		if err != nil {
			answer = v.failure(err)
			body, err = ui.HTML(ctx, answer.body)
		}
		if err != nil || ctx.Err() != nil {
			return
		}
		v.took = time.Since(v.now)
		message := unchanged
		if !bytes.Equal(body, sent) {
			sent, message = body, quoted(string(body))
		}
		if send(w, message) != nil {
			return
		}
		for left := cmp.Or(answer.poll, heartbeat); !v.awaitChange(ctx, min(left, heartbeat)) && left > heartbeat; left -= heartbeat {
			if send(w, unchanged) != nil {
				return
			}
		}
	}
}

// quoted returns text as JSON, which has no line breaks for an event to end at.
func quoted(text string) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return bytes.TrimSpace(out.Bytes())
}

func send(w http.ResponseWriter, message []byte) error {
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(writeTimeout)) // not every writer has one
	defer control.SetWriteDeadline(time.Time{})                //nolint:errcheck // as above
	if _, err := fmt.Fprintf(w, "retry: 2000\ndata: %s\n\n", message); err != nil {
		return err
	}
	return control.Flush()
}

// awaitChange reports whether something that the page read changes within a time, or ctx ends.
func (v *visit) awaitChange(ctx context.Context, atMost time.Duration) bool {
	due := time.Now().Add(atMost)
	for rest := min(restFactor*v.took, maxRest); time.Now().Before(due); rest = 0 {
		if !tasks.Sleep(ctx, max(rest, pollInterval)) {
			return true
		}
		for _, cursor := range v.cursors {
			if cursor.Ready() {
				return true
			}
		}
	}
	return false
}
