package output_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/proto/omni"
)

func TestFormats(t *testing.T) {
	class := resource.MachineClasses.New("007", &omni.MachineClassSpec{MatchLabels: []string{"cores > 8", "a"}})
	class.Version, class.Created, class.Updated = 2, time.Unix(0, 0), time.Unix(0, 0)
	for format, want := range map[string]string{
		"table":                           "*   NAMESPACE   TYPE           ID    VERSION\n+   default     MachineClass   007   2\n",
		"jsonpath={.metadata.id}":         "007\n",
		"jsonpath={.spec.matchlabels[*]}": "cores > 8\na\n",
		"jsonpath={.spec.autoprovision}":  "null\n",
		"json": `{
    "event": "created",
    "metadata": {
        "created": "1970-01-01T00:00:00Z",
        "id": "007",
        "namespace": "default",
        "owner": null,
        "phase": "running",
        "type": "MachineClasses.omni.sidero.dev",
        "updated": "1970-01-01T00:00:00Z",
        "version": 2
    },
    "spec": {
        "autoprovision": null,
        "matchlabels": [
            "cores > 8",
            "a"
        ]
    }
}
`,
	} {
		var got strings.Builder
		printer, err := output.NewPrinter(&got, format, resource.MachineClasses.Describe(), true)
		require.NoError(t, err)
		require.NoError(t, printer.Print(class, client.Created))
		require.NoError(t, printer.Flush())
		require.Equal(t, want, got.String(), format)
	}
	for _, format := range []string{"wide", "jsonpath", "jsonpath=.metadata.id", "jsonpath={.a"} {
		_, err := output.NewPrinter(nil, format, resource.MachineClasses.Describe(), false)
		require.Error(t, err, format)
	}
}

func TestEveryTypeHasATable(t *testing.T) {
	for _, def := range resource.Definitions() {
		var got strings.Builder
		printer, err := output.NewPrinter(&got, "table", def.Describe(), false)
		require.NoError(t, err)
		require.NoError(t, printer.Print(&resource.Resource{Metadata: resource.Metadata{Type: def.Type, ID: "a\x1b[2J"}, Spec: def.NewSpec()}, ""))
		require.NoError(t, printer.Flush())
		require.Contains(t, got.String(), def.Singular)
		require.NotContains(t, got.String(), "\x1b")
	}
}

func TestDiffShowsOnlyTheEditedLine(t *testing.T) {
	before := resource.ConfigPatches.New("p", &omni.ConfigPatchSpec{Data: "machine: \n  a: 1\n"})
	after := resource.ConfigPatches.New("p", &omni.ConfigPatchSpec{Data: "machine: \n  a: 2\n"})
	before.Version, before.Created, before.Finalizers = 4, time.Now(), []string{"held"}
	var got strings.Builder
	require.NoError(t, output.Terminal{Writer: &got}.Diff(client.Change{Action: client.Update, Old: before, New: after}))
	require.Equal(t, strings.Join([]string{
		"--- ConfigPatches.omni.sidero.dev(p)", "+++ ConfigPatches.omni.sidero.dev(p)", "@@ -5,4 +5,4 @@",
		" spec:", "     data: |", "         machine: ", "-          a: 1", "+          a: 2", "",
	}, "\n"), got.String())
}

const logLine = `{"msg":"one\ntwo\n","talos-time":"2030-01-01T00:00:00Z","talos-level":"warn","facility":"kern","priority":"warning","seq":7,"clock":12000034}` + "\n"

func TestLogFormats(t *testing.T) {
	for name, want := range map[string]string{
		"raw":   logLine,
		"dmesg": "[   12.000034] kern: one\n[   12.000034] two\n",
		"omni":  "2030-01-01T00:00:00Z WARN  one two  facility=kern priority=warning seq=7 clock=12000034\n",
	} {
		format, err := describe.ParseLogFormat(name)
		require.NoError(t, err)
		require.Equal(t, want, format([]byte(logLine)), name)
		require.Equal(t, "{\"msg\":\"cut\n", format([]byte("{\"msg\":\"cut\n")), name)
	}
}

func FuzzLogsCarryNoEscapes(f *testing.F) {
	f.Add(logLine)
	f.Add(`{"msg":"\u001b[2J"}`)
	format, err := describe.ParseLogFormat("dmesg")
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, line string) { require.NotContains(t, format([]byte(line)), "\x1b") })
}
