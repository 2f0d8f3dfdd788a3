package view

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
)

func patch(data string) *resource.Resource {
	return resource.ConfigPatches.New("p", &omni.ConfigPatchSpec{Data: data})
}

func TestPublishingTheSameContentIsNoChange(t *testing.T) {
	table := New().Table(resource.ConfigPatches.Type)
	table.Publish(patch("a"))
	_, cursor := table.List()
	table.Publish(patch("a"))
	require.False(t, cursor.Ready())
	table.Publish(patch("b"))
	event, err := cursor.Next(t.Context())
	require.NoError(t, err)
	require.Equal(t, []uint64{1, 2}, []uint64{event.Old.Version, event.New.Version})
	require.Equal(t, event.Old.Created, event.New.Created)
}

func TestHistoryIsBounded(t *testing.T) {
	large := strings.Repeat("x", maxEventBytes/4)
	annotated := patch("")
	annotated.Annotations["note"] = large
	for name, tt := range map[string]struct {
		r      *resource.Resource
		writes int
	}{"by count": {patch(""), maxEvents + 1}, "by spec": {patch(large), 6}, "by metadata": {annotated, 6}} {
		table := New().Table(resource.ConfigPatches.Type)
		_, cursor := table.List()
		for i := range tt.writes {
			table.Mirror(strconv.Itoa(i%2), tt.r)
		}
		_, err := cursor.Next(t.Context())
		require.ErrorIs(t, err, ErrFellBehind, name)
		_, err = table.Resume(cursor.Bookmark())
		require.ErrorIs(t, err, ErrBadBookmark, name)
	}
}
