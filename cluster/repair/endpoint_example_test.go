package repair_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kubeboot/kubeboot/cluster/repair"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/store"
)

func ExampleMentionQuery_InFiles() {
	ctx, files := context.Background(), &store.Memory{}
	if err := files.Write(ctx, "/etc/agent/env", []byte("PEER=cp10:6443\nAPI=https://cp1:6443\n"), store.Public); err != nil {
		log.Fatal(err)
	}
	fmt.Println(repair.MentionQuery{Endpoint: endpoint.MustParse("cp1:6443")}.InFiles(ctx, files, "/etc"))
	// Output: [/etc/agent/env (line 2)] <nil>
}
