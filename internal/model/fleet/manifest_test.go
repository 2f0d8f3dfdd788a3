package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARecordFollowsItsGroup(t *testing.T) {
	group := func(id, name, revision string) Manifest { return Manifest{ID: id, Name: name, Revision: revision} }
	for what, test := range map[string]struct {
		now []Manifest
		// want has the revision that each group's record is to have.
		want []string
	}{
		"moved and edited":      {[]Manifest{group("3", "a", "new"), group("4", "b", "new")}, []string{"A", "B"}},
		"swapped IDs":           {[]Manifest{group("1", "b", "B"), group("2", "a", "A")}, []string{"B", "A"}},
		"renamed under its ID":  {[]Manifest{group("1", "c", "new")}, []string{"A"}},
		"renamed and moved":     {[]Manifest{group("3", "c", "B")}, []string{"B"}},
		"a second of that name": {[]Manifest{group("0", "a", "A"), group("1", "a", "A")}, []string{"", "A"}},
		"another altogether":    {[]Manifest{group("3", "c", "C")}, []string{""}},
	} {
		c := Cluster{Manifests: map[string]AppliedManifest{"1": {Name: "a", Revision: "A"}, "2": {Name: "b", Revision: "B"}}}
		c.FollowManifests(test.now)
		for i, group := range test.now {
			require.Equal(t, test.want[i], c.Manifests[group.ID].Revision, what)
		}
		require.False(t, c.FollowManifests(test.now), what)
	}
}

func TestAGroupThatBecomesOneTimeLosesOnlyWhatItDropped(t *testing.T) {
	object := func(kind, name string) Object { return Object{ObjectRef: ObjectRef{Kind: kind, Name: name}} }
	kept, claim, volume := object("Namespace", "kept"), object("PersistentVolumeClaim", "data"), object("PersistentVolume", "disk")
	var c Cluster
	for _, group := range []Manifest{
		{ID: "g", Name: "g", Revision: "1", Objects: []Object{kept, claim, volume}},
		{ID: "g", Name: "g", Revision: "2", Objects: []Object{kept}, Once: true},
	} {
		require.True(t, c.Manifests["g"].Due(group))
		c.BeginManifest(group)
		c.FinishManifest(group)
	}
	c.RetireManifest("g")
	require.Equal(t, []Deletion{{Object: claim, From: "g"}, {Object: volume, From: "g"}}, c.Leaving)
	require.Equal(t, "roost cluster deletions c --confirm PersistentVolumeClaim/data,PersistentVolume/disk", DeletionWait("c", c.Leaving).Remedy)
	require.Equal(t, "roost cluster deletions c", DeletionWait("c", []Deletion{{Object: object("Namespace", "a;b")}}).Remedy)

	c.ConfirmDeletions(c.Leaving[:1])
	require.Equal(t, []Deletion{{Object: volume, From: "g"}, {Object: claim, From: "g", Consented: true}}, c.Leaving)
	c.BeginManifest(Manifest{ID: "h", Objects: []Object{claim}})
	c.RetireManifest("h")
	require.True(t, c.Leaving[0].Held() && c.Leaving[1].Held(), "putting an object back ends the consent")
}
