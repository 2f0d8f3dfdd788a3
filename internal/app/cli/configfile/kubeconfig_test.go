package configfile_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/roostmetal/roost/internal/app/cli/configfile"
)

// kubeconfigOf returns a file whose cluster, user and context share a name.
func kubeconfigOf(name, server, token string) string {
	return strings.NewReplacer("NAME", name, "SERVER", server, "TOKEN", token).Replace(`apiVersion: v1
kind: Config
clusters:
- name: NAME
  cluster:
    server: https://SERVER
users:
- name: NAME
  user:
    token: TOKEN
contexts:
- name: NAME
  context:
    cluster: NAME
    user: NAME
    namespace: default
current-context: NAME
`)
}

// client-go is the judge of what a file means.
func TestMergeKubeconfig(t *testing.T) {
	sent, home := kubeconfigOf("r", "new", "new"), kubeconfigOf("home", "old", "old")
	const json = `{"kind":"Config","apiVersion":"v1","clusters":[{"name":"home","cluster":{"server":"https://old"}}],
		"users":[{"name":"home","user":{"token":"0123"}}],"contexts":[{"name":"home","context":{"cluster":"home","user":"home"}}]}`
	for name, tt := range map[string]struct {
		existing, want string
		how            configfile.KubeconfigMerge
		contexts       int
	}{
		"no file":                {want: "r", contexts: 1},
		"kubectl's empty file":   {existing: "apiVersion: v1\nclusters: null\ncontexts: null\ncurrent-context: \"\"\nkind: Config\nusers: null\n", want: "r", contexts: 1},
		"another cluster":        {existing: home, want: "r", contexts: 2},
		"saved on Windows":       {existing: "\ufeff" + strings.ReplaceAll(home, "\n", "\r\n"), want: "r", contexts: 2},
		"JSON":                   {existing: json, want: "r", contexts: 2},
		"a second run":           {existing: strings.Replace(sent, "default", "mine", 1), want: "r", contexts: 1},
		"another server":         {existing: kubeconfigOf("r", "old", "new"), want: "r-1", contexts: 2},
		"another token":          {existing: kubeconfigOf("r", "new", "old"), want: "r-1", contexts: 2},
		"a chosen name":          {existing: home, how: configfile.KubeconfigMerge{ContextName: "007"}, want: "007", contexts: 2},
		"a chosen name is taken": {existing: home, how: configfile.KubeconfigMerge{ContextName: "home"}, want: "home-1", contexts: 2},
		"a clash is replaced":    {existing: kubeconfigOf("r", "old", "old"), how: configfile.KubeconfigMerge{Overwrite: true}, want: "r", contexts: 1},
	} {
		t.Run(name, func(t *testing.T) {
			merged, current, err := configfile.MergeKubeconfig("config", []byte(tt.existing), []byte(sent), tt.how)
			require.NoError(t, err)
			after, err := clientcmd.Load(merged)
			require.NoError(t, err)
			require.Equal(t, []string{tt.want, tt.want}, []string{current, after.CurrentContext})
			require.Len(t, after.Contexts, tt.contexts)
			require.Equal(t, "https://new", after.Clusters[after.Contexts[current].Cluster].Server)
			require.Equal(t, "new", after.AuthInfos[after.Contexts[current].AuthInfo].Token)

			if before, err := clientcmd.Load([]byte(tt.existing)); !tt.how.Overwrite {
				require.NoError(t, err)
				require.Subset(t, after.Clusters, before.Clusters)
				require.Subset(t, after.AuthInfos, before.AuthInfos)
				require.Subset(t, after.Contexts, before.Contexts)
			}
			again, _, err := configfile.MergeKubeconfig("config", merged, []byte(sent), tt.how)
			require.NoError(t, err)
			require.Equal(t, string(merged), string(again))
		})
	}
}

func TestMergeKubeconfigKeepsWhatItDoesNotKnow(t *testing.T) {
	existing := "# mine\n" + kubeconfigOf("home", "old", "old # renew in May") + "future: 1\n"
	merged, _, err := configfile.MergeKubeconfig("config", []byte(existing), []byte(kubeconfigOf("r", "new", "new")), configfile.KubeconfigMerge{})
	require.NoError(t, err)
	require.Subset(t, strings.Split(string(merged), "\n"), strings.Split(strings.Replace(existing, "current-context: home", "current-context: r", 1), "\n"))

	for _, foreign := range []string{incoming, "kind: Pod\n", "machine: {}\n", "clusters: {\n", "text", existing + "---\n" + existing} {
		require.Error(t, configfile.CheckKubeconfig("config", []byte(foreign)), foreign)
	}
}
