package config

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var updatePage = flag.Bool("update", false, "rewrite docs/config-effects.md")

// anyName stands for a key of a map.
const anyName = "any"

// eachSchemaKey visits the deepest keys that a Talos minor knows. A list counts as one key.
func eachSchemaKey(minor int, visit func(id documentID, path []string)) {
	var walk func(id documentID, s *shape, path []string)
	walk = func(id documentID, s *shape, path []string) {
		switch {
		case s.since.Minor > minor:
		case s.class == classMap:
			walk(id, s.element, append(slices.Clip(path), anyName))
		case len(s.fields) == 0:
			visit(id, path)
		default:
			for key, child := range s.fields {
				walk(id, child, append(slices.Clip(path), key))
			}
		}
	}
	walk(documentID{}, talosSchema().main, nil)
	for kind, s := range talosSchema().kinds {
		walk(documentID{apiVersion: apiVersion, kind: kind}, s, nil)
	}
}

// assertHasRow asks of the keys that identify a document only that its kind is known.
func assertHasRow(t *testing.T, minor int, id documentID, path []string) {
	t.Helper()
	if id.kind != "" && slices.Contains(identityKeys, path[0]) {
		path = nil
	}
	rows := effectsOn(talosMinor(minor)).at(id, path)
	assert.NotEmpty(t, rows[0].key, "effectTable has no row for %s on 1.%d", pathName(id, path), minor)
	assert.Equal(t, allEffects().at(id, path).anyOnWayHome(), rows.anyOnWayHome(),
		"a patch is judged for no version in particular, so %s must be on the way home on all or on none", pathName(id, path))
}

func TestEveryKeyOfTheSchemaHasAnEffect(t *testing.T) {
	known := map[string]bool{}
	for minor := 9; minor <= 14; minor++ {
		eachSchemaKey(minor, func(id documentID, path []string) {
			assertHasRow(t, minor, id, path)
			for _, name := range append(path, id.kind) {
				known[name] = true
			}
		})
	}
	for _, row := range allEffects() {
		for _, name := range slices.Concat(row.steps...) {
			assert.True(t, known[name] || name == "*", "the schema has no %s, which the row %s names", name, row.key)
		}
	}
}

// publishedShape is a node of the JSON schema that Talos publishes with each release.
type publishedShape struct {
	Ref        string                     `json:"$ref"`
	Defs       map[string]*publishedShape `json:"$defs"`
	OneOf      []*publishedShape          `json:"oneOf"`
	Enum       []json.RawMessage          `json:"enum"`
	Properties map[string]*publishedShape `json:"properties"`
}

func TestEveryPublishedKeyHasAnEffect(t *testing.T) {
	file := os.Getenv("ROOST_TALOS_SCHEMA")
	if file == "" {
		t.Skip("ROOST_TALOS_SCHEMA does not name the config.schema.json of Talos 1.14")
	}
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	var root publishedShape
	require.NoError(t, json.Unmarshal(data, &root))
	require.NotEmpty(t, root.OneOf)

	resolve := func(s *publishedShape) *publishedShape {
		return cmp.Or(root.Defs[strings.TrimPrefix(s.Ref, "#/$defs/")], s)
	}
	var walk func(id documentID, s *publishedShape, path []string)
	walk = func(id documentID, s *publishedShape, path []string) {
		if len(s.Properties) == 0 {
			assertHasRow(t, 14, id, path)
		}
		for key, child := range s.Properties {
			walk(id, resolve(child), append(slices.Clip(path), key))
		}
	}
	for _, document := range root.OneOf {
		var id documentID
		if kind := resolve(document).Properties["kind"]; kind != nil {
			id.apiVersion = apiVersion
			require.NoError(t, json.Unmarshal(kind.Enum[0], &id.kind))
			if id.kind == "KubeSpanEndpoints" || id.kind == "UnattendedInstall" {
				id.kind += "Config" // the published schema misnames these two
			}
		}
		walk(id, resolve(document), nil)
	}
}

func TestEffectsPageIsCurrent(t *testing.T) {
	const (
		page   = "../../../docs/config-effects.md"
		header = "| Key | Talos | Takes effect | Refused live | Way home | Note |\n|---|---|---|---|---|---|\n"
	)
	data, err := os.ReadFile(page)
	require.NoError(t, err)
	prose, _, found := strings.Cut(string(data), header)
	require.True(t, found, "the page has lost its table's header")

	want := prose + header
	for _, row := range allEffects() {
		want += "| " + strings.Join(cellsOf(row), " | ") + " |\n"
	}
	if *updatePage {
		require.NoError(t, os.WriteFile(page, []byte(want), 0o644))
		return
	}
	assert.Equal(t, want, string(data), "run this test with -update")
}

func cellsOf(row *effectRow) []string {
	key := strings.ReplaceAll(row.key, ",", ", ")
	if len(row.steps) == 1 {
		key = strings.Trim(key, "{}")
	}
	key = "`" + key + "`"
	if row.names != nil {
		key += ": " + row.names.description
	}

	var talos string
	if row.since != 0 {
		talos = fmt.Sprint("from 1.", row.since)
	} else if row.until != 0 {
		talos = fmt.Sprint("to 1.", row.until)
	}

	when := map[timing]string{never: "never", atOnce: "at once", atRestart: "restart", atBoot: "**boot**", atInstall: "install"}[row.when]
	if row.removedAtBoot {
		when += "; removal at **boot**"
	}
	if row.controlPlaneOnly {
		when += ", on control planes"
	}
	yes := map[bool]string{true: "yes"}
	return []string{key, talos, when, yes[row.refused], yes[row.wayHome], row.note}
}
