create table t(a integer primary key, b text, c real);
with recursive n(i) as (select 1 union all select i+1 from n where i<60000) insert into t select i, printf('%x-%d', i*2654435761%1000003, i%97), i*0.37 from n;
create index tb on t(b);
select count(*), sum(length(b)), round(avg(c),2) from t where b like '%a%';
select substr(b,1,2) k, count(*) from t group by k order by 2 desc, 1 limit 3;
select count(*) from t x join t y on x.b=y.b;
