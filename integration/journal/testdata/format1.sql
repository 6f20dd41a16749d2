--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: swarm_entries; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.swarm_entries (
    partition_name text NOT NULL,
    seq bigint NOT NULL,
    appended_ms bigint NOT NULL,
    value bytea NOT NULL
);


--
-- Name: swarm_format; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.swarm_format (
    version integer NOT NULL
);


--
-- Name: swarm_partitions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.swarm_partitions (
    name text NOT NULL,
    head bigint NOT NULL
);


--
-- Data for Name: swarm_entries; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.swarm_entries VALUES ('events', 3, 946695600000, '\x7b226964223a22666564636261393837363534333231302d33222c2274696d65223a22323030302d30312d30315430333a30303a30302e3132333435363738395a222c226e6f6465223a2261222c226b696e64223a2263726173686564222c22706f6f6c223a22776562222c22736c6f74223a322c2267656e65726174696f6e223a332c2276657273696f6e223a2276312e32222c226368696c64223a342c22706964223a352c22726561736f6e223a226120726561736f6e222c22657869745f636f6465223a2d312c227369676e616c223a226b696c6c6564222c226572726f72223a2269742773205c225c75303033636e61c3af76655c75303033655c225c75303030305c5c222c22737461636b223a226d61696e2e676f3a315c6e5c746d61696e2e676f3a32222c2264656c6179223a313530303030303030307d');
INSERT INTO public.swarm_entries VALUES ('events', 4, 946699200000, '\x7b226964223a22303030303030303030303030303030312d39222c2274696d65223a22323030302d30312d30315430343a30303a30305a222c226e6f6465223a2262222c226b696e64223a226c6f7374222c22736c6f74223a2d312c22636f756e74223a31327d');
INSERT INTO public.swarm_entries VALUES ('events', 5, 946702800000, '\x7b226964223a22303030303030303030303030303030312d3231222c2274696d65223a22323030302d30312d30315430353a30303a30305a222c226e6f6465223a2262222c226b696e64223a22736875745f646f776e222c22736c6f74223a2d317d');
INSERT INTO public.swarm_entries VALUES ('bytes ✓', 1, 946702800000, '\x');
INSERT INTO public.swarm_entries VALUES ('bytes ✓', 2, 946702800000, '\x00ff275c');
INSERT INTO public.swarm_entries VALUES ('bytes ✓', 3, 946702800000, '\x303037');


--
-- Data for Name: swarm_format; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.swarm_format VALUES (1);


--
-- Data for Name: swarm_partitions; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.swarm_partitions VALUES ('events', 5);
INSERT INTO public.swarm_partitions VALUES ('bytes ✓', 3);
INSERT INTO public.swarm_partitions VALUES ('emptied', 7);


--
-- Name: swarm_entries swarm_entries_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.swarm_entries
    ADD CONSTRAINT swarm_entries_pkey PRIMARY KEY (partition_name, seq);


--
-- Name: swarm_format swarm_format_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.swarm_format
    ADD CONSTRAINT swarm_format_pkey PRIMARY KEY (version);


--
-- Name: swarm_partitions swarm_partitions_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.swarm_partitions
    ADD CONSTRAINT swarm_partitions_pkey PRIMARY KEY (name);


--
-- PostgreSQL database dump complete
--
