package discovery

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/roostmetal/roost/proto/discovery"
)

func TestAPanicCostsOneCallOrWatch(t *testing.T) {
	inWorld(t, func(w *world) {
		faulty, other := w.machine("a"), w.machine("a")
		watch, err := faulty.Watch(w.Context(), &pb.WatchRequest{ClusterId: "a"})
		require.NoError(w, err)
		_, err = watch.Recv()
		require.NoError(w, err)

		w.members.Store(faulty.address, 0) // no string, so looking up its cluster panics
		_, err = faulty.List(w.Context(), &pb.ListRequest{ClusterId: "a"})
		require.Equal(w, codes.Internal, status.Code(err))
		other.write("other", "data")
		_, err = watch.Recv()
		require.Error(w, err)
		require.Len(w, other.list(), 1)
	})
}
