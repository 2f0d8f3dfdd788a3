package workload

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/roostmetal/roost/internal/driver/kube"
)

const (
	annotationPrefix = "omni-kube-service-exposer.sidero.dev/"
	portAnnotation   = annotationPrefix + "port"

	// separator parts a host name's prefix from its cluster. Neither can contain it, so no cluster
	// can take the name, and with it the cookies, of another's Service.
	separator = "--"

	maxDNSLabel    = 63
	maxClusterPart = 32
	maxPorts       = 16
	maxLabelLength = 128
	maxIconBytes   = 64 << 10
)

var (
	plainName = regexp.MustCompile(`^[a-z0-9]+(-[a-z0-9]+)*$`)
	notPlain  = regexp.MustCompile(`[^a-z0-9]+`)
)

// exposure is one entry of a Service's port annotation.
type exposure struct {
	id, label, icon string
	port            uint16
	// alias is the first label of its host name.
	alias    string
	explicit bool
	backend  kube.Backend
	// problem keeps it from being served.
	problem error
}

func annotated(service *corev1.Service) bool {
	_, ok := service.Annotations[portAnnotation]
	return ok
}

// exposures reads a cluster's annotated Services. Of two that want one name, the older has it.
func exposures(cluster string, services []*corev1.Service) (all []exposure) {
	slices.SortFunc(services, func(a, b *corev1.Service) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	owners := map[string]string{}
	for _, service := range services {
		for _, e := range exposuresOf(cluster, service) {
			if owner := owners[e.alias]; e.problem == nil && owner != "" {
				e.problem = fmt.Errorf("%s has the name %s already; set another %sprefix", owner, e.alias, annotationPrefix)
			} else if e.problem == nil {
				owners[e.alias] = e.id
			}
			all = append(all, e)
		}
	}
	return all
}

func exposuresOf(cluster string, service *corev1.Service) (all []exposure) {
	name := service.Name + "." + service.Namespace
	entries, err := parsePorts(service.Annotations[portAnnotation])
	if err != nil {
		return []exposure{{id: cluster + "/" + name, label: name, problem: err}}
	}
	suffix := separator + shorten(cluster, maxClusterPart, separator)
	for i, entry := range entries {
		number := strconv.Itoa(int(entry.port))
		annotation := func(key string, shared bool) string {
			if value := service.Annotations[annotationPrefix+key+"-"+number]; value != "" || !shared {
				return strings.TrimSpace(value)
			}
			return strings.TrimSpace(service.Annotations[annotationPrefix+key])
		}
		e := exposure{id: cluster + "/" + name + "/" + number, port: entry.port, label: name}
		generated := service.Name + "-" + service.Namespace
		if i > 0 {
			e.label, generated = name+":"+number, generated+"-"+number
		}
		e.label = fmt.Sprintf("%.*s", maxLabelLength, strings.ToValidUTF8(cmp.Or(annotation("label", true), e.label), "?"))
		prefix, room := annotation("prefix", i == 0), maxDNSLabel-len(suffix)
		e.explicit, e.alias = prefix != "", cmp.Or(prefix, shorten(generated, room, "-"))+suffix

		var prefixErr, backendErr, iconErr error
		usable := plainName.MatchString(prefix) && len(prefix) <= room && prefix != "xn" // xn-- starts punycode
		if e.explicit && !usable {
			e.alias, prefixErr = "", fmt.Errorf("%sprefix %.70q cannot start a host name; use up to %d lower-case letters, digits and single dashes", annotationPrefix, prefix, room)
		}
		e.backend, backendErr = backendOf(service, entry.servicePort)
		e.icon, iconErr = readIcon(annotation("icon", true))
		e.problem = cmp.Or(prefixErr, backendErr, iconErr)
		all = append(all, e)
	}
	return all
}

// shorten returns a name as it is if it fits in a host name, and else its start with a digest.
func shorten(name string, room int, beforeDigest string) string {
	if len(name) <= room && plainName.MatchString(name) {
		return name
	}
	digest := sha256.Sum256([]byte(name))
	tail := fmt.Sprintf("%s%x", beforeDigest, digest[:6])
	start := fmt.Sprintf("%.*s", room-len(tail), notPlain.ReplaceAllString(strings.ToLower(name), "-"))
	return cmp.Or(strings.Trim(start, "-"), "x") + tail
}

type portEntry struct {
	port        uint16
	servicePort string
}

// parsePorts returns the entries of a port annotation, the lowest first.
func parsePorts(text string) (entries []portEntry, err error) {
	for item := range strings.SplitSeq(text, ",") {
		number, servicePort, paired := strings.Cut(item, ":")
		port, err := strconv.ParseUint(strings.TrimSpace(number), 10, 16)
		entry := portEntry{uint16(port), strings.TrimSpace(servicePort)}
		halfPair := paired && entry.servicePort == ""
		switch {
		case err != nil || port == 0 || halfPair:
			return nil, fmt.Errorf("%s has the entry %.40q; write a port such as 50080, or pairs such as 50080:http,50081:9090", portAnnotation, item)
		case slices.ContainsFunc(entries, func(other portEntry) bool { return other.port == entry.port }):
			return nil, fmt.Errorf("%s has the port %d twice; give each entry its own", portAnnotation, port)
		case len(entries) == maxPorts:
			return nil, fmt.Errorf("%s has more than %d entries; split the Service", portAnnotation, maxPorts)
		}
		entries = append(entries, entry)
	}
	slices.SortFunc(entries, func(a, b portEntry) int { return cmp.Compare(a.port, b.port) })
	return entries, nil
}

// backendOf finds a TCP port of a Service by name or number, or for "" the first.
func backendOf(service *corev1.Service, wanted string) (kube.Backend, error) {
	at := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		return cmp.Or(p.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP && slices.Contains([]string{"", p.Name, strconv.Itoa(int(p.Port))}, wanted)
	})
	switch {
	case len(service.Spec.Selector) == 0:
		return kube.Backend{}, errors.New("the Service has no selector, and only pods can be reached; annotate one that selects pods")
	case at < 0 && wanted == "":
		return kube.Backend{}, errors.New("the Service has no TCP port; only HTTP can be proxied")
	case at < 0:
		return kube.Backend{}, fmt.Errorf("the Service has no TCP port %.40q; name one of its ports in %s", wanted, portAnnotation)
	}
	port := service.Spec.Ports[at]
	target := cmp.Or(port.TargetPort, intstr.FromInt32(port.Port))
	return kube.Backend{Namespace: service.Namespace, Selector: labels.Set(service.Spec.Selector).String(), Port: target}, nil
}

// readIcon returns an SVG in base64, without the gzip that an annotation may have around it.
func readIcon(text string) (string, error) {
	icon, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
	if unzipped, notGzip := gzip.NewReader(bytes.NewReader(icon)); err == nil && notGzip == nil {
		icon, err = io.ReadAll(io.LimitReader(unzipped, maxIconBytes+1))
	}
	if err != nil || len(icon) > maxIconBytes {
		return "", fmt.Errorf("%sicon must be an SVG of up to 64 KiB, gzipped or not, in base64; make it with `gzip -c icon.svg | base64`", annotationPrefix)
	}
	return base64.StdEncoding.EncodeToString(icon), nil
}
