package web_test

import (
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server/web"
	"github.com/roostmetal/roost/internal/server/web/login"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/proto/omni"
)

// fetch sends a request with pairs of a header and its value.
func fetch(tb testing.TB, b *logintest.Browser, method, address string, headers ...string) (*http.Response, string) {
	request, err := http.NewRequestWithContext(tb.Context(), method, address, nil)
	require.NoError(tb, err)
	for ; len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	response, err := b.Do(request)
	require.NoError(tb, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(tb, err)
	return response, string(body)
}

var (
	links       = regexp.MustCompile(`<a [^>]*href="(/[^"]*)"`)
	postedForms = regexp.MustCompile(`(?s)method="post" action="([^"]*)"(.*?)</form>`)
)

// crawl follows every link from the home page, and returns what it found by address.
func crawl(t *testing.T, s *servertest.Server, b *logintest.Browser) map[string]string {
	pages := map[string]string{}
	for queue := []string{"/"}; len(queue) > 0; queue = queue[1:] {
		address := queue[0]
		if _, seen := pages[address]; seen || strings.HasPrefix(address, "/account") || strings.HasPrefix(address, "/machines?") || strings.HasPrefix(address, "/audit?") {
			continue
		}
		response, body := fetch(t, b, http.MethodGet, s.URL+address) //nolint:bodyclose // fetch does
		pages[address] = body
		assert.Equal(t, http.StatusOK, response.StatusCode, "%s was offered %s", b.Email, address)
		assert.Contains(t, response.Header.Get("Content-Security-Policy"), "default-src 'none'; script-src 'self'; style-src 'self';", address)
		if response.Header.Get("Content-Disposition") == "" {
			assert.NotContains(t, body, "<img/src", address)
			for _, form := range postedForms.FindAllStringSubmatch(body, -1) {
				repeatable := form[1] == "/logout" || form[1] == "/backups/download" || strings.Contains(form[2], `name="edit" value="1">`)
				assert.True(t, repeatable || strings.Contains(form[2], `name="form"`), "the form for %s on %s needs a ui.FormID", form[1], address)
			}
		}
		for _, link := range links.FindAllStringSubmatch(body, -1) {
			queue = append(queue, strings.ReplaceAll(link[1], "&amp;", "&"))
		}
	}
	return pages
}

func TestWhoMayDoWhat(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	join := s.KernelArgs(false)
	// Talos logs its command line.
	machines := s.Boot(sim.Options{Count: 6, KernelArgs: join + " note=" + strings.ReplaceAll(markup, `"`, "")})
	s.AwaitMachines(resource.LabelReadyToUse, 6)
	for i, manager := range []resource.Manager{resource.Person, resource.Template, resource.Terraform} {
		declare(t, s, "by-"+string(manager), machines[i].UUID(), manager)
	}
	for _, name := range []string{"by-person", "by-template", "by-terraform"} {
		s.Await(name, func() bool {
			return resource.ClusterReports.Spec(stored(t, s, resource.ClusterReports.Ref(name))).GetSettled()
		})
	}
	admin, reader := logintest.SignIn(t, s, "admin@example.com", "Admin"), logintest.SignIn(t, s, "reader@example.com", "Reader")
	free := machines[5].UUID()
	require.Contains(t, admin.Post("/machines/bulk?do=label", url.Values{"id": {free}, "set": {"note=" + markup}}).Text, "Labelled")
	require.Contains(t, admin.Post("/new/class", url.Values{"name": {"free"}, "selectors": {"note"}}).Text, "Saved")
	require.Contains(t, admin.Post("/new/media", url.Values{"name": {"a/b"}, "arch": {"AMD64"}, "proxy": {"http://u:hunter2@proxy:3128"}, "subnets": {"10.0.0.0/24"}}).Text, "Saved")
	require.Contains(t, admin.Post("/clusters/by-person/patch", url.Values{"name": {markup}, "target": {"by-person-control-planes"}, "data": {"machine: {network: {hostname: '" + markup + "'}}"}}).Submit("Apply the patch").Text, "started")
	s.Await("the new host name", func() bool {
		return resource.MachineStatuses.Spec(stored(t, s, resource.MachineStatuses.Ref(machines[0].UUID()))).Network.Hostname == markup
	})

	t.Run("every link works, and markup stays text", func(t *testing.T) {
		pages := crawl(t, s, admin)
		assert.Contains(t, pages["/machines/"+machines[0].UUID()], "<h1>&#34;&gt;&lt;img/src")
		assert.Contains(t, pages["/machines/"+free], "note=&#34;&gt;&lt;img/src")
		assert.Contains(t, pages["/machines/"+free+"/logs"], "note=&gt;&lt;img/src")
		assert.Contains(t, pages["/clusters/by-person/patches"], "&lt;img/src")
		assert.Contains(t, pages["/clusters/by-person/template"], "kind: ControlPlane")
		assert.Contains(t, pages["/clusters/by-person/kubeconfig"], "current-context")
		assert.Contains(t, pages["/clusters/by-person/talosconfig"], "admin@example.com")
	})

	t.Run("a Reader sees no write controls and no secrets", func(t *testing.T) {
		token := regexp.MustCompile(`jointoken=([^& ]+)`).FindStringSubmatch(join)[1]
		pages := crawl(t, s, reader)
		assert.Contains(t, pages, "/classes/free")
		for address, body := range pages {
			for _, post := range postedForms.FindAllStringSubmatch(body, -1) {
				assert.Equal(t, "/logout", post[1], address)
			}
			for _, unseen := range []string{`type="checkbox"`, token, "hunter2"} {
				assert.NotContains(t, body, unseen, address)
			}
		}
	})

	t.Run("posts of a Reader, and from other sites, are refused", func(t *testing.T) {
		for _, route := range web.Routes(t.Context(), web.Config{Login: &login.Pages{}}) {
			path, writes := strings.CutPrefix(route.Pattern, "POST ")
			if !writes {
				continue
			}
			address := s.URL + strings.NewReplacer("{id}", "by-person", "{action}", "delete").Replace(path)
			for _, attempt := range []struct {
				by      *logintest.Browser
				headers []string
			}{{reader, nil}, {admin, []string{"Sec-Fetch-Site", "cross-site"}}, {admin, []string{"Sec-Fetch-Site", "same-site"}}, {admin, []string{"Origin", "https://other.example"}}} {
				response, _ := fetch(t, attempt.by, http.MethodPost, address, attempt.headers...) //nolint:bodyclose // fetch does
				assert.Equal(t, http.StatusForbidden, response.StatusCode, "%s by %s with %v", path, attempt.by.Email, attempt.headers)
			}
		}
		forged := reader.Post(admin.Open("/clusters/by-person/delete").Form("Delete the cluster", "typed", "by-person"))
		assert.Equal(t, http.StatusForbidden, forged.Status)
		cluster := stored(t, s, resource.Clusters.Ref("by-person"))
		assert.Equal(t, resource.Running, cluster.Phase)
		assert.False(t, cluster.Annotations.Has(resource.AnnotationClusterLocked))
	})

	t.Run("a policy opens one cluster", func(t *testing.T) {
		guest := logintest.SignIn(t, s, "guest@example.com", "None")
		assert.Contains(t, guest.Open("/").Text, "no access yet")
		_, err := s.Admin.Resources().Create(t.Context(), resource.AccessPolicies.New(resource.AccessPolicyID, &omni.AccessPolicySpec{
			Rules: []*omni.AccessPolicyRule{{Users: []string{guest.Email}, Clusters: []string{"by-person"}, Role: "Operator"}},
		}))
		require.NoError(t, err)
		pages := crawl(t, s, guest)
		assert.Contains(t, pages, "/clusters/by-person/upgrade")
		assert.Contains(t, pages, "/machines/"+machines[0].UUID())
		for address, body := range pages {
			for _, other := range []string{"by-template", machines[1].UUID(), free} {
				assert.NotContains(t, body, other, address)
			}
		}
		assert.NotEqual(t, http.StatusOK, guest.Open("/clusters/by-template").Status)
		assert.NotEqual(t, http.StatusOK, guest.Open("/machines/"+free).Status)
		assert.NotEqual(t, http.StatusOK, guest.Post("/clusters/by-template/lock", nil).Status)
		assert.False(t, stored(t, s, resource.Clusters.Ref("by-template")).Annotations.Has(resource.AnnotationClusterLocked))
	})

	upgrade := url.Values{"talos": {"1.12.7"}, "kubernetes": {"1.34.1"}}
	t.Run("what a tool manages is read-only", func(t *testing.T) {
		for name, manager := range map[string]string{"by-template": "a cluster template", "by-terraform": "Terraform"} {
			page := admin.Open("/clusters/" + name)
			assert.Contains(t, page.Text, "Managed by "+manager)
			assert.NotContains(t, page.Text, "Upgrade")
			for _, change := range []string{"upgrade", "scale", "patch", "delete"} {
				assert.Contains(t, admin.Post("/clusters/"+name+"/"+change, upgrade).Text, "is managed by "+manager)
			}
		}
		assert.Equal(t, http.StatusForbidden, admin.Post("/clusters/by-terraform/take-over", url.Values{"typed": {"by-terraform"}}).Status)
		assert.Contains(t, admin.Open("/clusters/by-template/take-over").Submit("Take it over", "typed", "by-template").Text, "Upgrade")
		assert.Contains(t, admin.Post("/clusters/by-template/upgrade", upgrade).Text, "1 reboot")
	})

	testActions(t, s, admin, machines)
}
