package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

const forwardTimeout = 30 * time.Second

// Backend is the pods behind one port of a Service.
type Backend struct {
	Namespace, Selector string
	Port                intstr.IntOrString
}

// DialBackend connects to one of the ready pods, as kubectl port-forward does. The API server's
// own proxy for Services is no use here: it rewrites pages and drops the Authorization header.
func (g *Gateway) DialBackend(ctx context.Context, b Backend) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
	defer cancel()
	podsPath := "/api/v1/namespaces/" + b.Namespace + "/pods"
	pods, err := fetch[corev1.PodList](ctx, g, podsPath, url.Values{"labelSelector": {b.Selector}, "fieldSelector": {"status.phase=Running"}, "limit": {"100"}})
	if err != nil {
		return nil, err
	}
	ready := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return !serving(&pod) || portOf(&pod, b.Port) == 0 })
	if len(ready) == 0 {
		return nil, fmt.Errorf("no ready pod in namespace %s has the labels %s and the port %s", b.Namespace, b.Selector, b.Port.String())
	}
	pod := &ready[rand.N(len(ready))]
	request := &http.Request{Method: http.MethodPost, URL: &url.URL{Path: podsPath + "/" + pod.Name + "/portforward"}, Header: http.Header{
		"Connection": {"Upgrade"}, "Upgrade": {spdy.HeaderSpdy31}, httpstream.HeaderProtocolVersion: {"portforward.k8s.io"},
	}}
	body, err := g.expect(request.WithContext(ctx), http.StatusSwitchingProtocols)
	if err != nil {
		return nil, err
	}
	wire, ok := body.(io.ReadWriteCloser)
	if !ok {
		body.Close()
		return nil, errors.New("the API server did not switch to SPDY")
	}
	return forward(wire, portOf(pod, b.Port))
}

func serving(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func portOf(pod *corev1.Pod, target intstr.IntOrString) int32 {
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, port := range container.Ports {
			if target.Type == intstr.String && port.Name == target.StrVal {
				return port.ContainerPort
			}
		}
	}
	return target.IntVal
}

// forward opens the one stream of a port-forward. Sharing a session would let a connection that
// fails or stalls take the others with it.
func forward(wire io.ReadWriteCloser, port int32) (net.Conn, error) {
	session, err := spdy.NewClientConnectionWithPings(streamConn{wire}, 5*time.Second)
	if err != nil {
		return nil, err
	}
	open := func(kind string) (httpstream.Stream, error) {
		header := http.Header{}
		header.Set(corev1.StreamType, kind)
		header.Set(corev1.PortHeader, strconv.Itoa(int(port)))
		header.Set(corev1.PortForwardRequestIDHeader, "0")
		return session.CreateStream(header)
	}
	f := &forwarded{wire: wire, session: session, reported: make(chan struct{})}
	problems, err := open(corev1.StreamTypeError)
	if err == nil {
		problems.Close() // only for writing
		f.Stream, err = open(corev1.StreamTypeData)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	go func() {
		f.problem, _ = io.ReadAll(io.LimitReader(problems, 512))
		if close(f.reported); len(f.problem) > 0 {
			f.Close()
		}
	}()
	return streamConn{f}, nil
}

type forwarded struct {
	httpstream.Stream
	wire    io.Closer
	session httpstream.Connection
	// problem is what the kubelet said, once reported is closed.
	problem  []byte
	reported chan struct{}
}

func (f *forwarded) Read(p []byte) (int, error) {
	n, err := f.Stream.Read(p)
	if err != nil {
		select {
		case <-f.reported:
			if len(f.problem) > 0 {
				err = fmt.Errorf("the kubelet says: %s", f.problem)
			}
		default:
		}
	}
	return n, err
}

func (f *forwarded) Close() error {
	err := f.wire.Close() // first, or a farewell to a dead peer could block
	_ = f.session.Close()
	return err
}

// streamConn passes a stream off as a connection, for users that set no deadlines.
type streamConn struct{ io.ReadWriteCloser }

func (streamConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (streamConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (streamConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (streamConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (streamConn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
