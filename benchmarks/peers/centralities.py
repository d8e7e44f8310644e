"""`python centralities.py LINKS OUTPUT` stores each member's centralities and community, computed by igraph."""

import sys

import igraph
import pandas as pd

if __name__ == "__main__":
    graph = igraph.Graph.DataFrame(pd.read_csv(sys.argv[1])[["source", "target"]], directed=False, use_vids=False)
    measures = {
        "member": graph.vs["name"],
        "degree": graph.degree(),
        "pagerank": graph.pagerank(),
        "betweenness": graph.betweenness(),
        "closeness": graph.closeness(),
        "community": graph.community_multilevel().membership,
    }
    pd.DataFrame(measures).to_parquet(sys.argv[2])
