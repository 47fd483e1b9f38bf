"""`gridctx import`. Each source yields entries, and `loading` puts them in the store."""
