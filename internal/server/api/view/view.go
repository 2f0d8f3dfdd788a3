// Package view holds every resource that the State API serves, stored or computed, and the recent
// changes to each type.
//
// A Cursor sees every change to its type once and in order, or is told that it fell behind. No
// writer ever waits for a reader. Nothing here outlives the process: a bookmark from an earlier
// one is refused.
package view

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
)

// How much history each type keeps for slow readers and resumed watches.
const (
	maxEvents     = 16384
	maxEventBytes = 32 << 20
	// Beyond the latest few, events go with age, so that a burst gives its memory back.
	alwaysKept = 256
	eventLife  = time.Minute
)

// Errors of a Cursor.
var (
	ErrBadBookmark = errors.New("the bookmark is too old, or from before a restart")
	ErrFellBehind  = errors.New("the watch fell too far behind; start it again")
)

// Event is one change. Old is nil for a new resource, and New for a destroyed one.
type Event struct {
	Old, New *resource.Resource
	size     int
	at       time.Time
}

// View has a Table for each known type.
type View struct {
	tables map[string]*Table
}

// New returns an empty view.
func New() *View {
	v := &View{tables: map[string]*Table{}}
	for _, def := range resource.Definitions() {
		t := &Table{items: map[string]*resource.Resource{}, changed: make(chan struct{})}
		rand.Read(t.epoch[:])
		v.tables[def.Type] = t
	}
	return v
}

// Table returns the table of a type, or nil for an unknown one.
func (v *View) Table(fullType string) *Table { return v.tables[fullType] }

// Publish is Table.Publish for resources of any types, in the order given.
func (v *View) Publish(resources ...*resource.Resource) {
	for _, r := range resources {
		v.Table(r.Type).Publish(r)
	}
}

// Table is the resources of one type.
type Table struct {
	epoch [8]byte

	mu    sync.RWMutex
	items map[string]*resource.Resource
	// events[0] has the position first.
	events []Event
	first  uint64
	bytes  int
	// aging means that a timer will call age.
	aging bool
	// changed is closed and replaced with each event.
	changed chan struct{}
}

// Get returns a resource, or nil.
func (t *Table) Get(id string) *resource.Resource {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.items[id]
}

// Mirror shows a stored resource as it is. A nil one is removed.
func (t *Table) Mirror(id string, r *resource.Resource) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.set(id, r)
}

// Publish shows a computed resource, and takes it over. Its version grows only when it differs.
func (t *Table) Publish(r *resource.Resource) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now().UTC()
	r.Version, r.Created, r.Updated = 1, now, now
	if old := t.items[r.ID]; old != nil {
		if old.Phase == r.Phase && resource.SameContent(old, r) {
			return
		}
		r.Version, r.Created = old.Version+1, old.Created
	}
	t.set(r.ID, r)
}

func (t *Table) set(id string, r *resource.Resource) {
	event := Event{Old: t.items[id], New: r, at: time.Now()}
	switch {
	case r != nil:
		t.items[id] = r
	case event.Old == nil:
		return
	default:
		delete(t.items, id)
	}
	if event.Old != nil { // the new one is held anyway, until it is the old one of a later event
		event.size = proto.Size(event.Old.Spec) + proto.Size(event.Old.Metadata.Proto())
	}
	t.events, t.bytes = append(t.events, event), t.bytes+event.size
	overfull := func() bool { return len(t.events) > maxEvents || t.bytes > maxEventBytes }
	for len(t.events) > 1 && overfull() {
		t.dropOldest()
	}
	if len(t.events) > alwaysKept && !t.aging {
		t.aging = true
		time.AfterFunc(eventLife/4, t.age)
	}
	close(t.changed)
	t.changed = make(chan struct{})
}

func (t *Table) dropOldest() {
	t.bytes -= t.events[0].size
	t.events[0] = Event{}
	t.events, t.first = t.events[1:], t.first+1
}

func (t *Table) age() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.events) > alwaysKept && time.Since(t.events[0].at) > eventLife {
		t.dropOldest()
	}
	if t.aging = len(t.events) > alwaysKept; t.aging {
		time.AfterFunc(eventLife/4, t.age)
	} else {
		t.events = slices.Clone(t.events) // lets go of the burst's array
	}
}

// List returns the resources in ID order, and a cursor at the changes that follow.
func (t *Table) List() ([]*resource.Resource, *Cursor) {
	t.mu.RLock()
	items, cursor := slices.Collect(maps.Values(t.items)), t.end()
	t.mu.RUnlock()
	slices.SortFunc(items, func(a, b *resource.Resource) int { return strings.Compare(a.ID, b.ID) })
	return items, cursor
}

// Follow returns one resource, or nil, and a cursor at the changes that follow.
func (t *Table) Follow(id string) (*resource.Resource, *Cursor) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.items[id], t.end()
}

// Tail returns a cursor that starts with the last count events that keep accepts.
func (t *Table) Tail(count int, keep func(Event) bool) *Cursor {
	t.mu.RLock()
	defer t.mu.RUnlock()
	cursor := t.end()
	for ; count > 0 && cursor.position > t.first; cursor.position-- {
		if keep(t.events[cursor.position-t.first-1]) {
			count--
		}
	}
	return cursor
}

// Resume returns a cursor at a bookmark.
func (t *Table) Resume(bookmark []byte) (*Cursor, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if rest, ours := bytes.CutPrefix(bookmark, t.epoch[:]); ours && len(rest) == 8 {
		if position := binary.BigEndian.Uint64(rest); position >= t.first && position <= t.end().position {
			return &Cursor{t, position}, nil
		}
	}
	return nil, ErrBadBookmark
}

func (t *Table) end() *Cursor { return &Cursor{t, t.first + uint64(len(t.events))} }

// Cursor is one reader's place among a table's changes.
type Cursor struct {
	table    *Table
	position uint64
}

// Bookmark returns a token for Resume that stands for this place.
func (c *Cursor) Bookmark() []byte {
	return binary.BigEndian.AppendUint64(bytes.Clone(c.table.epoch[:]), c.position)
}

// Ready reports whether Next would return at once.
func (c *Cursor) Ready() bool {
	c.table.mu.RLock()
	defer c.table.mu.RUnlock()
	return c.position < c.table.end().position
}

// Next waits for the next change.
func (c *Cursor) Next(ctx context.Context) (Event, error) {
	for t := c.table; ; {
		t.mu.RLock()
		changed, behind, found := t.changed, c.position < t.first, c.position < t.end().position
		var event Event
		if found && !behind {
			event = t.events[c.position-t.first]
		}
		t.mu.RUnlock()
		switch {
		case behind:
			return Event{}, ErrFellBehind
		case found:
			c.position++
			return event, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return Event{}, ctx.Err()
		}
	}
}
