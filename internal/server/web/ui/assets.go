package ui

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"io/fs"
	"net/http"
	"sync"
)

//go:embed static
var static embed.FS

// AssetPattern is the route of Assets, which is public.
const AssetPattern = "GET /static/{file}"

// assetVersion changes with any asset, so that browsers may keep them for good.
var assetVersion = sync.OnceValue(func() string {
	sum := sha256.New()
	names, _ := fs.Glob(static, "static/*") // embedded files always read
	for _, name := range names {
		data, _ := static.ReadFile(name)
		sum.Write(data)
	}
	return hex.EncodeToString(sum.Sum(nil)[:6])
})

func asset(name string) string { return "/static/" + name + "?v=" + assetVersion() }

// Assets serves the stylesheets, the scripts and the icon.
func Assets() http.Handler {
	files := http.FileServerFS(static)
	return Headers(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("v") == assetVersion() {
			w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
		}
		files.ServeHTTP(w, r)
	}))
}
