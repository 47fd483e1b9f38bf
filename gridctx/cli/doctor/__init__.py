"""`gridctx doctor`. The back ends' `survey` modules ask the servers, and plain functions here judge the answers."""
