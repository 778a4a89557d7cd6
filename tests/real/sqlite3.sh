$RUN sqlite3 db "pragma journal_mode=wal; pragma mmap_size=1000000000; create table t(a primary key, b);
with recursive c(x) as (values(1) union all select x+1 from c where x<30000)
insert into t select x, hex(x*x%9973) from c; create index i on t(b);
select b, count(*), sum(a) from t group by b order by 2 desc, 1 limit 5; pragma integrity_check"
