package web

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEveryRemedyButtonLeadsToAPage(t *testing.T) {
	pages := http.NewServeMux()
	for _, routes := range sections {
		for _, r := range routes {
			for _, method := range r.methods {
				pages.HandleFunc(method+" "+r.path, http.NotFound)
			}
		}
	}
	for kind, button := range remedyButtons {
		address := strings.Replace(button.address, "{id}", "x", 1)
		_, pattern := pages.Handler(httptest.NewRequest(choose(button.posts, http.MethodPost, http.MethodGet), address, nil))
		path, _, _ := strings.Cut(button.address, "?")
		assert.True(t, strings.HasSuffix(pattern, " "+path), "the button for %s leads to %q", kind, pattern)
	}
}
