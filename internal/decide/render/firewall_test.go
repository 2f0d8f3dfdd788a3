package render_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/model/fleet"
)

func TestCheckFirewall(t *testing.T) {
	const block = "{apiVersion: v1alpha1, kind: NetworkDefaultActionConfig, ingress: block}"
	rule := func(name, ports, ingress string) string {
		return fmt.Sprintf("{apiVersion: v1alpha1, kind: NetworkRuleConfig, name: %s, portSelector: {protocol: tcp, ports: [%s]}, ingress: [%s]}", name, ports, ingress)
	}
	const roost, lan = "{subnet: 'fdae:41e4:649b:9303::/64'}", "{subnet: 10.0.0.0/8}"
	for name, tt := range map[string]struct {
		patches      []string
		controlPlane bool
		// culprit is the index of the patch to blame, and port what it closes.
		culprit, port int
	}{
		"no firewall":                     {[]string{"machine: {}"}, true, 0, 0},
		"a blocking policy alone":         {[]string{"machine: {}", block}, false, 1, 50000},
		"IPv4 for all is not enough":      {[]string{block, rule("a", "50000", "{subnet: 0.0.0.0/0}")}, false, 0, 50000},
		"a worker needs only the API":     {[]string{block, rule("a", "50000", roost)}, false, 0, 0},
		"a control plane needs both":      {[]string{block, rule("a", "50000", roost)}, true, 0, 6443},
		"ranges count":                    {[]string{block, rule("a", "6443, 49000-50001", "{subnet: '::/0'}")}, true, 0, 0},
		"so do exceptions":                {[]string{block, rule("a", "50000", "{subnet: '::/0', except: 'fd00::/8'}")}, false, 0, 50000},
		"a rule closes its own ports":     {[]string{"machine: {}", rule("a", "50000", lan)}, false, 1, 50000},
		"and no others":                   {[]string{rule("a", "10250", lan)}, true, 0, 0},
		"a later patch replaces the list": {[]string{rule("a", "50000", roost), rule("a", "50000", lan)}, false, 1, 50000},
		"or deletes the policy":           {[]string{block, "{apiVersion: v1alpha1, kind: NetworkDefaultActionConfig, $patch: delete}"}, true, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			var patches []fleet.Patch
			for i, text := range tt.patches {
				patches = append(patches, fleet.Patch{PatchRef: fleet.PatchRef{ID: fmt.Sprint(i)}, Data: text})
			}
			problem := render.CheckFirewall(patches, tt.controlPlane)
			if tt.port == 0 {
				require.Nil(t, problem)
				return
			}
			require.NotNil(t, problem)
			require.Equal(t, fmt.Sprint(tt.culprit), problem.File)
			require.Contains(t, problem.Message, fmt.Sprint("port ", tt.port))
		})
	}
}
