# A cluster on one host that stays up and takes jobs. No port is published: the client is a container too.
name: bnscale

x-container: &container
  image: bnscale
  pull_policy: never
  init: true
  volumes:
    - tls:/tls:ro
    - ${BNSCALE_WORK:?set it to the folder with your data and configs}:/work

services:
  certificates:
    image: bnscale
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        UID: ${BNSCALE_UID:-1000}
    volumes:
      - tls:/tls
    command: [sh, -c, test -f /tls/tls.key || bnscale certificates /tls]

  scheduler:
    <<: *container
    restart: unless-stopped
    depends_on:
      certificates:
        condition: service_completed_successfully
    command: >-
      dask scheduler --protocol tls --port 8786
      --tls-ca-file /tls/ca.crt --tls-cert /tls/tls.crt --tls-key /tls/tls.key
      --no-dashboard --dashboard-address 127.0.0.1:0

  worker:
    <<: *container
    restart: unless-stopped
    depends_on: [scheduler]
    deploy:
      replicas: ${BNSCALE_WORKERS:-2}
    command: >-
      dask worker tls://scheduler:8786 --nthreads ${BNSCALE_THREADS:-4} --memory-limit ${BNSCALE_MEMORY:-8GiB}
      --tls-ca-file /tls/ca.crt --tls-cert /tls/tls.crt --tls-key /tls/tls.key
      --no-dashboard --dashboard-address 127.0.0.1:0

  client:
    <<: *container
    profiles: [client]
    entrypoint: [bnscale]
    environment:
      BNSCALE_ADDRESS: tls://scheduler:8786
      BNSCALE_TLS: /tls

volumes:
  tls:
