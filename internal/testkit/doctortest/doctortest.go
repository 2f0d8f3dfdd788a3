// Package doctortest has the time and name servers that tests point the doctor or a CA at, so that
// neither asks a public one. Each takes over a socket, stops with the test, and returns its address.
package doctortest

import (
	"cmp"
	"encoding/binary"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
)

// Socket returns a UDP socket on loopback. Until it is served, it swallows what it is sent.
func Socket(tb testing.TB) net.PacketConn {
	tb.Helper()
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(tb, err)
	tb.Cleanup(func() { socket.Close() })
	return socket
}

// ServeTime answers SNTP with this host's time plus offset.
func ServeTime(tb testing.TB, socket net.PacketConn, offset time.Duration) string {
	const packetBytes, secondsFrom1900To1970 = 48, 2208988800
	return serve(tb, socket, func(query []byte) []byte {
		if len(query) < packetBytes {
			return nil
		}
		now := time.Now().Add(offset)
		stamp := uint64(now.Unix()+secondsFrom1900To1970)<<32 | uint64(now.Nanosecond())<<32/uint64(time.Second)
		reply := make([]byte, packetBytes)
		reply[0], reply[1] = 4<<3|4, 1 // version 4, a server, stratum 1
		copy(reply[24:32], query[40:48])
		for _, field := range []int{16, 32, 40} { // reference, receive and transmit
			binary.BigEndian.PutUint64(reply[field:], stamp)
		}
		return reply
	})
}

// ServeNames answers DNS with the IPv4 addresses of these names, where "*" stands for any, and denies
// that others exist.
func ServeNames(tb testing.TB, socket net.PacketConn, names map[string]string) string {
	return serve(tb, socket, func(query []byte) []byte {
		var message dnsmessage.Message
		if message.Unpack(query) != nil || len(message.Questions) != 1 {
			return nil
		}
		question := message.Questions[0]
		message.Response, message.Authoritative, message.RecursionAvailable, message.Additionals = true, true, true, nil
		if address := cmp.Or(names[strings.TrimSuffix(question.Name.String(), ".")], names["*"]); address == "" {
			message.RCode = dnsmessage.RCodeNameError
		} else if question.Type == dnsmessage.TypeA {
			message.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
				Body:   &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()},
			}}
		}
		reply, _ := message.Pack() // it was just unpacked
		return reply
	})
}

func serve(tb testing.TB, socket net.PacketConn, answer func(query []byte) []byte) string {
	var running sync.WaitGroup
	running.Go(func() {
		for buffer := make([]byte, 1500); ; {
			n, from, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			if reply := answer(buffer[:n]); reply != nil {
				_, _ = socket.WriteTo(reply, from)
			}
		}
	})
	tb.Cleanup(func() {
		socket.Close()
		running.Wait()
	})
	return socket.LocalAddr().String()
}
