package fleet

import "time"

// FormPost records that a browser has sent a form, so that sending it again does nothing.
type FormPost struct {
	// ID is a hash of the form, its content and its sender.
	ID      string    `json:"id"`
	Expires time.Time `json:"expires"`
	// Next is the page that the browser was sent on to, and Message what it was told there. Next is
	// empty while the post runs, and stays so if its outcome is not known.
	Next    string `json:"next,omitempty"`
	Message string `json:"message,omitempty"`
}
