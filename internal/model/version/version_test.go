package version

import (
	"cmp"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Version{
		"1.12.6": {1, 12, 6, ""}, "v1.12.6": {1, 12, 6, ""}, "v1.14.0-rc.1": {1, 14, 0, "rc.1"}, "1.9.0+build": {1, 9, 0, ""},
	} {
		assert.Equal(t, want, MustParse(text))
	}
	for text, want := range map[string]string{"": "not a version", "latest": "not a version", "1.2.3.4": "not a version", "1.10": "such as 1.10.0"} {
		_, err := Parse(text)
		assert.ErrorContains(t, err, want)
	}
}

func TestOrder(t *testing.T) {
	ascending := []string{"1.9.10", "1.10.0-1", "1.10.0-alpha", "1.10.0-alpha.2", "1.10.0-alpha.10", "1.10.0-rc.0", "1.10.0", "1.10.1", "2.0.0"}
	for i, a := range ascending {
		assert.Equal(t, i > 0, MustParse(a).AtLeast(1, 10), a)
		for j, b := range ascending {
			assert.Equal(t, cmp.Compare(i, j), MustParse(a).Compare(MustParse(b)), "%s and %s", a, b)
		}
	}
}

func TestJSONKeepsTheZeroValue(t *testing.T) {
	want := []Version{{}, MustParse("v1.2.3-rc.1")}
	data, err := json.Marshal(want)
	require.NoError(t, err)
	assert.JSONEq(t, `["", "1.2.3-rc.1"]`, string(data))
	var got []Version
	require.NoError(t, json.Unmarshal(data, &got))
	assert.Equal(t, want, got)
}

func TestSupport(t *testing.T) {
	for minor := Oldest; minor <= Newest; minor++ {
		talos := Version{Major: 1, Minor: minor}
		assert.NoError(t, CheckCluster(talos, DefaultKubernetes(talos)))
	}
	assert.Equal(t, 13, ContractFor(MustParse("1.14.0")))
	assert.ErrorContains(t, CheckCluster(MustParse("1.7.4"), MustParse("1.30.4")), "too old; choose a version from 1.9 to 1.14")
	assert.ErrorContains(t, CheckCluster(MustParse("2.12.0"), MustParse("1.34.0")), "upgrade Roost")
	assert.ErrorContains(t, CheckCluster(MustParse("1.10.3"), MustParse("1.34.0")), "Talos 1.10 runs Kubernetes 1.28 to 1.33")
	assert.Error(t, CheckCluster(MustParse("1.10.3"), MustParse("1.27.0")))
}

func FuzzParse(f *testing.F) {
	f.Add("v1.14.0-rc.1+a")
	f.Fuzz(func(t *testing.T, text string) {
		if v, err := Parse(text); err == nil {
			require.Equal(t, v, MustParse(v.Tag()))
		}
	})
}
