package workload

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func service(name string, annotations ...string) *corev1.Service {
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "apps", Annotations: map[string]string{}},
		Spec: corev1.ServiceSpec{Selector: map[string]string{"app": "web"}, Ports: []corev1.ServicePort{
			{Name: "dns", Port: 53, Protocol: corev1.ProtocolUDP}, {Name: "http", Port: 80, TargetPort: intstr.FromString("web")}, {Port: 9090},
		}},
	}
	for _, annotation := range annotations {
		key, value, _ := strings.Cut(annotation, "=")
		s.Annotations[annotationPrefix+key] = value
	}
	return s
}

func TestAnnotations(t *testing.T) {
	for annotations, want := range map[string]string{
		"port=50080": "web-apps--prod web.apps web;",
		"port= 50080 ;label=Grafana;prefix=charts":  "charts--prod Grafana web;",
		"port=50081:9090, 50080:http;prefix=charts": "charts--prod web.apps web;web-apps-50081--prod web.apps:50081 9090;",
		"port=1,2;prefix-2=two;label-2=Two":         "web-apps--prod web.apps web;two--prod Two web;",
		"port=":                                     "write a port such as 50080",
		"port=65536":                                `the entry "65536"`,
		"port=1,1":                                  "twice",
		"port=1:dns":                                `no TCP port "dns"`,
		"port=1;prefix=a--other":                    "single dashes",
		"port=1;prefix=Charts":                      "lower-case",
		"port=1;icon=<svg/>":                        "base64",
	} {
		var got string
		for _, e := range exposures("prod", []*corev1.Service{service("web", strings.Split(annotations, ";")...)}) {
			if e.problem != nil {
				got += e.problem.Error()
			} else {
				got += fmt.Sprintf("%s %s %s;", e.alias, e.label, e.backend.Port.String())
			}
		}
		require.Contains(t, got, want, annotations)
	}
}

func TestTheOlderServiceKeepsAName(t *testing.T) {
	newer, older := service("a", "port=1", "prefix=same"), service("b", "port=2", "prefix=same")
	newer.CreationTimestamp.Time = time.Now()
	all := exposures("prod", []*corev1.Service{newer, older})
	require.NoError(t, all[0].problem)
	require.ErrorContains(t, all[1].problem, "prod/b.apps/2 has the name same--prod")
}

func TestIconsAreUnzippedWithinABound(t *testing.T) {
	zipped := func(text string) string {
		var out bytes.Buffer
		w := gzip.NewWriter(&out)
		fmt.Fprint(w, text)
		require.NoError(t, w.Close())
		return base64.StdEncoding.EncodeToString(out.Bytes()) + "\n"
	}
	plain := base64.StdEncoding.EncodeToString([]byte("<svg/>"))
	for _, text := range []string{plain, zipped("<svg/>")} {
		icon, err := readIcon(text)
		require.NoError(t, err)
		require.Equal(t, plain, icon)
	}
	_, err := readIcon(zipped(strings.Repeat(" ", 1<<20)))
	require.ErrorContains(t, err, "64 KiB")
}

// Whatever a cluster writes, it gets a valid host name that says whose it is, or none.
func FuzzAnnotations(f *testing.F) {
	f.Add("prod", "web", "50080,50081:http", "")
	f.Add("Prod_1.eu", strings.Repeat("long-", 12)+"x", "1", "")
	f.Add("a--b", "web", "1", "charts")
	f.Add("prod", "a--b", "1", "")
	label := regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	f.Fuzz(func(t *testing.T, cluster, name, port, prefix string) {
		for _, e := range exposures(cluster, []*corev1.Service{service(name, "port="+port, "prefix="+prefix)}) {
			if e.problem == nil {
				require.Regexp(t, label, e.alias)
				_, owner, _ := strings.Cut(e.alias, separator)
				require.Equal(t, shorten(cluster, maxClusterPart, separator), owner)
			}
		}
	})
}
