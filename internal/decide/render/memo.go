package render

import (
	"bytes"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

// entryOverhead stands for the key and the bookkeeping of one entry.
const entryOverhead = 1024

// memo remembers results, errors too, up to a total size.
type memo[K comparable, V any] struct {
	mu          sync.Mutex
	entries     *simplelru.LRU[K, memoEntry[V]]
	size, limit int
}

type memoEntry[V any] struct {
	value V
	err   error
	size  int
}

func newMemo[K comparable, V any](limit int) *memo[K, V] {
	m := &memo[K, V]{limit: limit}
	m.entries, _ = simplelru.NewLRU(math.MaxInt, func(_ K, e memoEntry[V]) { m.size -= e.size }) // fails only for a size below 1
	return m
}

// get computes outside the lock, so two callers may both compute a missing entry.
func (m *memo[K, V]) get(key K, compute func() (V, int, error)) (V, error) {
	m.mu.Lock()
	entry, ok := m.entries.Get(key)
	m.mu.Unlock()
	if ok {
		return entry.value, entry.err
	}
	entry.value, entry.size, entry.err = compute()
	entry.size += entryOverhead

	m.mu.Lock()
	defer m.mu.Unlock()
	m.entries.Remove(key)
	m.entries.Add(key, entry)
	for m.size += entry.size; m.size > m.limit; {
		m.entries.RemoveOldest()
	}
	return entry.value, entry.err
}

// The machines of a large set have configs that differ only in the line that names their disk.
// Parsing is most of what a plan costs, so what does not depend on that line is worked out once.

const diskSelectorKey = " diskSelector:\n"

var diskLine = regexp.MustCompile(`^ +(serial|wwid): "?[\w.:-]+"?\n`)

// likeness returns a hash that configs share if they differ in nothing but their disk's line, and that line.
func likeness(data []byte) (hash, line string) {
	before, rest, _ := bytes.Cut(data, []byte(diskSelectorKey))
	found := diskLine.Find(rest[:min(len(rest), 256)])
	if found == nil {
		return fleet.HashConfig(data), ""
	}
	return fleet.HashConfig(before) + fleet.HashConfig(rest[len(found):]), string(found)
}

// pairLikeness is likeness for a change. One that changes the disk's line is like no other.
func pairLikeness(from, to []byte) (key [2]string, line string) {
	fromHash, fromLine := likeness(from)
	toHash, toLine := likeness(to)
	if fromLine != toLine {
		return [2]string{fromHash + fromLine, toHash + toLine}, ""
	}
	return [2]string{fromHash, toHash}, fromLine
}

// Change says what going from a machine's config to a rendered one involves.
func (c *Cache) Change(from fleet.Reading, to *Config, talos version.Version) config.Change {
	minor := " on 1." + strconv.Itoa(talos.Minor)
	change, _ := c.changes.get([2]string{from.ConfigHash + minor, to.Hash}, func() (config.Change, int, error) {
		key, _ := pairLikeness(from.Config, to.Data)
		key[0] += " alike" + minor
		change, _ := c.changes.get(key, func() (config.Change, int, error) { return config.Compare(from.Config, to.Data, talos), 0, nil })
		return change, 0, nil
	})
	return change
}

// sharedDiff is one machine's diff. own means that it shows that machine's disk.
type sharedDiff struct {
	text string
	own  bool
}

// Diff is config.Diff.
func (c *Cache) Diff(from, to []byte) string {
	key, line := pairLikeness(from, to)
	shared, _ := c.diffs.get(key, func() (sharedDiff, int, error) {
		text := config.Diff(from, to)
		name, _, _ := strings.Cut(strings.TrimSpace(line), ":")
		return sharedDiff{text, line != "" && strings.Contains(text, name+":")}, len(text), nil
	})
	if shared.own {
		return config.Diff(from, to)
	}
	return shared.text
}

// Components returns the Kubernetes versions that a config asks for.
func (c *Cache) Components(data []byte) (fleet.Components, error) {
	key, _ := likeness(data)
	return c.components.get(key, func() (fleet.Components, int, error) {
		runs, err := componentsOf(data)
		return runs, 0, err
	})
}
