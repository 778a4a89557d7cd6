cat > t.py <<E
import ctypes as c, hashlib, json, subprocess, zlib
from concurrent.futures import ThreadPoolExecutor
work = lambda n: hashlib.sha256(zlib.compress(json.dumps(list(range(n, 20000))).encode())).hexdigest()
print(*ThreadPoolExecutor(4).map(work, range(8)))
a, p = (c.c_int * 500)(*(i * 7919 % 503 for i in range(500))), c.POINTER(c.c_int)
c.CDLL(None).qsort(a, 500, 4, c.CFUNCTYPE(c.c_int, p, p)(lambda x, y: x[0] - y[0]))
print(a[::50], subprocess.check_output(["echo", "child"]))
E
$RUN /usr/bin/python3 t.py
