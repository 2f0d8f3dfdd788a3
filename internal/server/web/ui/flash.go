package ui

import (
	"net/http"
	"net/url"
	"strings"
)

const (
	flashCookie = "__Host-flash"
	// maxFlash keeps the escaped message within a cookie.
	maxFlash = 1000
)

// Redirect sends the browser to another page, which shows flash once.
func Redirect(w http.ResponseWriter, r *http.Request, address, flash string) {
	setFlash(w, flash, 60)
	http.Redirect(w, r, address, http.StatusSeeOther)
}

// Redirection returns where an answer with this header sends the browser, and with what message.
func Redirection(header http.Header) (address, flash string) {
	for _, line := range header.Values("Set-Cookie") {
		if cookie, err := http.ParseSetCookie(line); err == nil && cookie.Name == flashCookie {
			flash = textOf(cookie)
		}
	}
	return header.Get("Location"), flash
}

// TakeFlash returns the message that Redirect left for this page, if any.
func TakeFlash(w http.ResponseWriter, r *http.Request) string {
	cookie, err := r.Cookie(flashCookie)
	if err != nil {
		return ""
	}
	setFlash(w, "", -1)
	return textOf(cookie)
}

func setFlash(w http.ResponseWriter, text string, seconds int) {
	http.SetCookie(w, &http.Cookie{
		Name: flashCookie, Value: url.QueryEscape(strings.ToValidUTF8(text[:min(len(text), maxFlash)], "")),
		Path: "/", MaxAge: seconds, Secure: true, HttpOnly: true, SameSite: http.SameSiteStrictMode,
	})
}

func textOf(flash *http.Cookie) string {
	text, _ := url.QueryUnescape(flash.Value) // a damaged one says nothing
	return text
}
